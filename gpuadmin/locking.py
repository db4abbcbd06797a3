"""Everything on a host changes under the lock of that host's row."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from django.db import models, transaction

from gpuadmin import bus
from gpuadmin.models import Host


@contextmanager
def locked(host_id: int) -> Iterator[Host]:
    """A transaction that has the host to itself. Read what you will decide on inside it."""
    with transaction.atomic():
        yield Host.objects.select_for_update().get(pk=host_id)


def announce_change(host: Host) -> None:
    """Call under the lock, after a write."""
    host.revision += 1
    host.save(update_fields=["revision"])
    transaction.on_commit(partial(bus.publish, host.pk))


def announce_everywhere() -> None:
    """For a rule that holds on every host. Call in a transaction, before it locks anything else."""
    for host in Host.objects.select_for_update().order_by("pk"):
        announce_change(host)


@contextmanager
def changing(host_id: int) -> Iterator[Host]:
    with locked(host_id) as host:
        yield host
        announce_change(host)


def save_changes(row: models.Model, **values: object) -> bool:
    """Writes those of the values that differ, and says whether any did."""
    changed = [field for field, value in values.items() if getattr(row, field) != value]
    for field in changed:
        setattr(row, field, values[field])
    if changed:
        row.save(update_fields=changed)
    return bool(changed)
