"""Since when clients could be heard. With the scheduler apart, the web workers can be down while it runs."""

from datetime import datetime

from django.conf import settings

from gpuadmin.drivers.clock import Clock
from portal.models import WebHeartbeat

BEAT_SECONDS = 2


class WebPresence:
    """Runs in each web worker."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock

    def step(self) -> float:
        now = self._clock.now()
        if not WebHeartbeat.objects.filter(at__gte=now - WebHeartbeat.STALE_AFTER).update(at=now):
            WebHeartbeat.objects.update_or_create(pk=1, defaults={"at": now, "unbroken_since": now})
        return BEAT_SECONDS

    def close(self) -> None:
        """Another worker may still be running."""


def listening_since(awake_since: datetime, now: datetime) -> datetime:
    if not settings.SCALED_OUT:
        return awake_since
    beat = WebHeartbeat.objects.filter(at__gte=now - WebHeartbeat.STALE_AFTER).first()
    return max(awake_since, beat.unbroken_since) if beat else now
