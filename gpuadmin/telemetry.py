"""Stores what agents report, and reads it back."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta
from typing import NamedTuple

from gpuadmin.agent.protocol import Reading
from gpuadmin.locking import save_changes
from gpuadmin.models import Attachment, Sample

INTERVAL = timedelta(seconds=2)
FRESH_FOR = timedelta(seconds=10)
MOST_PROGRAMS = 20
# Jobs pause between models and batches.
LONGEST_BREATHER = timedelta(minutes=5)


class Point(NamedTuple):
    """A sample as a plain row. Thousands of model instances would take too long."""

    attachment_id: int
    taken_at: datetime
    span_seconds: int
    observed_seconds: float
    utilization: int | None
    memory_used_bytes: int | None
    temperature_celsius: int | None
    power_watts: float | None


def record(attachment: Attachment, reading: Reading, now: datetime) -> None:
    counts = reading.utilization is not None and attachment.released_at is None and _is_fresh(attachment, now)
    seconds = max(0, (now - (attachment.sampled_at or now)).total_seconds()) if counts else 0
    programs = dict.fromkeys([*attachment.seen_programs, *(process.name for process in reading.processes)])
    # Our own clock stamps the sample; a guest's may be anywhere.
    Sample.objects.create(
        attachment=attachment,
        taken_at=now,
        observed_seconds=seconds,
        busy_seconds=seconds if reading.utilization else 0,
        utilization=reading.utilization,
        memory_used_bytes=reading.memory_used,
        temperature_celsius=reading.temperature,
        power_watts=reading.power,
    )
    save_changes(
        attachment,
        reported_uuid=reading.uuid or attachment.reported_uuid,
        reported_processes=[process.model_dump() for process in reading.processes],
        seen_programs=list(programs)[:MOST_PROGRAMS],
        **_activity(attachment, reading.utilization, now),
    )
    if reading.memory_total:
        save_changes(attachment.gpu, reported_memory_bytes=reading.memory_total)


def idle_for(attachment: Attachment, now: datetime) -> timedelta:
    """How long readings without a gap have shown no work. Zero unless they are fresh: unknown is never idle."""
    if attachment.watched_since is None or not _is_fresh(attachment, now):
        return timedelta(0)
    return now - max(attachment.watched_since, attachment.busy_at or attachment.watched_since)


def shows_a_process(attachment: Attachment, now: datetime) -> bool:
    return bool(attachment.reported_processes) and _is_fresh(attachment, now)


def may_be_at_work(attachment: Attachment, now: datetime, listening_since: datetime) -> bool:
    """Whether it is busy, or its use unknown. A reading is not missed until there has been time for one to come."""
    last_news = max(filter(None, [attachment.sampled_at, attachment.usable_at, listening_since]))
    if not attachment.vm.expects_agent or now - last_news > FRESH_FOR:
        return True
    busy_at = attachment.busy_at
    return busy_at is not None and (attachment.sampled_at or now) - busy_at < LONGEST_BREATHER


def readings_since(attachment_ids: Collection[int], since: datetime) -> dict[int, list[Point]]:
    """By attachment, oldest first, at whatever resolution is still kept."""
    found = defaultdict(list)
    samples = Sample.objects.filter(attachment__in=attachment_ids, taken_at__gte=since)
    for row in samples.order_by("attachment_id", "taken_at").values_list(*Point._fields):
        found[row[0]].append(Point._make(row))
    return found


def _is_fresh(attachment: Attachment, now: datetime) -> bool:
    return attachment.sampled_at is not None and now - attachment.sampled_at <= FRESH_FOR


def _activity(attachment: Attachment, utilization: int | None, now: datetime) -> dict[str, datetime | None]:
    if utilization is None:
        return {}
    return {
        "sampled_at": now,
        "busy_at": now if utilization else attachment.busy_at,
        "watched_since": attachment.watched_since if _is_fresh(attachment, now) else now,
    }
