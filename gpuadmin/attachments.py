"""How the portal says where it wants a GPU. The host's worker makes it so. Call these under the host's lock."""

from datetime import datetime, timedelta

from gpuadmin.locking import save_changes
from gpuadmin.models import Attachment, AttachmentQuerySet, Gpu, Vm


def want(gpu: Gpu, vm: Vm, now: datetime, *, trial_until: datetime | None = None) -> Attachment:
    """If the card has been drained in this same VM, it passes to the new attachment without leaving."""
    for drained in gpu.attachments.filter(vm=vm, state=Attachment.State.DRAINED, keep_plugged=True):
        save_changes(drained, state=Attachment.State.DETACHED, state_since=now, reported_processes=[])
    cold = gpu.cold_plug or vm.cold_plug
    return Attachment.objects.create(
        gpu=gpu, vm=vm, created_at=now, state_since=now, cold=cold, trial_until=trial_until
    )


def release(
    attachments: AttachmentQuerySet,
    now: datetime,
    *,
    grace: timedelta,
    stuck_after: timedelta,
    keep_plugged: bool = False,
) -> None:
    wanted = attachments.filter(released_at=None)
    if keep_plugged:
        wanted.filter(cold=False, state=Attachment.State.ATTACHED).update(keep_plugged=True)
    wanted.update(released_at=now, drain_grace=grace, stuck_after=stuck_after)


def unplug_after_all(attachment: Attachment) -> None:
    save_changes(attachment, keep_plugged=False)


def set_remedy(attachment: Attachment, remedy: str) -> bool:
    """What to do about a stuck attachment. Says whether that was a change."""
    return save_changes(attachment, remedy=remedy)
