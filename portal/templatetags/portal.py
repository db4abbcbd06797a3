from datetime import datetime, timedelta

from django import template
from django.utils import timezone
from django.utils.dateformat import format as format_date

from gpuadmin import telemetry
from portal.durations import describe_duration
from portal.models import Reservation
from portal.overview import CHART_WINDOW, GpuStatus

register = template.Library()

TONES = {
    "success": "free",
    "primary": "active attached",
    "info": "booked attaching detaching releasing connecting",
    "warning": "queued maintenance external unavailable unknown",
    "danger": "failed stuck quarantined missing unreachable",
}


@register.filter
def duration(value: timedelta) -> str:
    return describe_duration(value)


@register.filter
def charged(reservation: Reservation, now: datetime) -> str:
    return describe_duration(timedelta(seconds=reservation.charged_seconds(now)))


@register.filter
def time_until(moment: datetime, now: datetime) -> str:
    """In whole minutes until the last one, so that the page does not flicker."""
    seconds = (moment - now).total_seconds()
    return describe_duration(timedelta(seconds=seconds if seconds < 60 else round(seconds / 60) * 60))


@register.filter
def clock_time(moment: datetime, now: datetime) -> str:
    local = timezone.localtime(moment)
    return format_date(local, "H:i" if local.date() == timezone.localdate(now) else "D j M, H:i")


@register.filter
def gibibytes(size: int | None) -> str:
    return "?" if size is None else f"{size / 1024**3:.0f}"


@register.inclusion_tag("portal/state_badge.html")
def state_badge(state: str) -> dict[str, str]:
    tone = next((tone for tone, states in TONES.items() if state in states.split()), "secondary")
    return {"state": state, "tone": tone}


@register.inclusion_tag("portal/sparkline.html")
def sparkline(status: GpuStatus) -> dict[str, list[dict[str, str]]]:
    """Utilisation in a box of 100 by 100. Where readings are missing, the line breaks."""
    right_edge = status.latest.taken_at if status.latest else status.now
    runs: list[list[tuple[float, int]]] = []
    previous = None
    for sample in status.samples:
        if sample.utilization is None:
            previous = None
            continue
        if previous is None or sample.taken_at - previous > telemetry.FRESH_FOR:
            runs.append([])
        runs[-1].append((100 - 100 * ((right_edge - sample.taken_at) / CHART_WINDOW), 100 - sample.utilization))
        previous = sample.taken_at
    return {"runs": [_outline(run) for run in runs]}


def _outline(run: list[tuple[float, int]]) -> dict[str, str]:
    line = " ".join(f"{x:.1f},{y}" for x, y in run)
    return {"line": line, "area": f"{run[0][0]:.1f},100 {line} {run[-1][0]:.1f},100"}
