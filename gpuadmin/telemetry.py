"""Stores what agents report, and reads it back."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta

from gpuadmin.agent.protocol import Reading
from gpuadmin.locking import save_changes
from gpuadmin.models import Attachment, Sample

INTERVAL = timedelta(seconds=2)
FRESH_FOR = timedelta(seconds=10)
KEPT_FOR = timedelta(days=1)


def record(attachment: Attachment, reading: Reading, now: datetime) -> None:
    # Our own clock stamps the sample; a guest's may be anywhere.
    Sample.objects.create(
        attachment=attachment,
        taken_at=now,
        utilization=reading.utilization,
        memory_used_bytes=reading.memory_used,
        temperature_celsius=reading.temperature,
        power_watts=reading.power,
    )
    save_changes(
        attachment,
        reported_uuid=reading.uuid or attachment.reported_uuid,
        reported_processes=[process.model_dump() for process in reading.processes],
    )
    if reading.memory_total:
        save_changes(attachment.gpu, reported_memory_bytes=reading.memory_total)


def samples_since(attachments: Iterable[Attachment], since: datetime) -> dict[int, list[Sample]]:
    """Attachment id -> its samples, oldest first."""
    found = defaultdict(list)
    for sample in Sample.objects.filter(attachment__in=attachments, taken_at__gte=since).order_by("taken_at"):
        found[sample.attachment_id].append(sample)
    return found


def prune(now: datetime) -> None:
    Sample.objects.filter(taken_at__lt=now - KEPT_FOR).delete()
