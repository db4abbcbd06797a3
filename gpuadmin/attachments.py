"""How the portal says where it wants a GPU. The host's worker makes it so. Call these under the host's lock."""

from datetime import datetime, timedelta

from gpuadmin.models import Attachment, AttachmentQuerySet, Gpu, Vm


def want(gpu: Gpu, vm: Vm, now: datetime) -> Attachment:
    return Attachment.objects.create(gpu=gpu, vm=vm, created_at=now, state_since=now)


def release(attachments: AttachmentQuerySet, drain_grace: timedelta, now: datetime) -> None:
    attachments.filter(released_at=None).update(released_at=now, drain_grace=drain_grace)
