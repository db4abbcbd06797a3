"""What the doctor and `prepare_vm` ask the scheduler to do."""

from datetime import datetime, timedelta

from django.db.models import Q

from gpuadmin import attachments
from gpuadmin.availability import gpu_obstacle, host_obstacle, vm_obstacle
from gpuadmin.locking import changing
from gpuadmin.models import Attachment, Errand, Gpu, Vm
from portal.actions import audit
from portal.models import Policy, Reservation, State
from portal.refusals import Conflict

ERRAND_LIFE = timedelta(minutes=2)
TRIAL_LIFE = timedelta(minutes=20)


def send_errand(host_id: int, kind: str, arguments: dict[str, str], *, now: datetime) -> Errand:
    with changing(host_id) as host:
        return Errand.objects.create(host=host, kind=kind, arguments=arguments, expires_at=now + ERRAND_LIFE)


def record_preparation(vm: Vm, backup: str, *, now: datetime) -> None:
    audit.record(None, "vm.prepared", f"{vm} on {vm.host}. Its earlier XML is in {backup}.", now)


def begin_trial(gpu: Gpu, vm: Vm, *, now: datetime) -> Attachment:
    """Puts an idle card into a VM, for no one's reservation. A quarantined card may be tried."""
    with changing(gpu.host_id) as host:
        gpu.refresh_from_db()
        vm.refresh_from_db()
        if not gpu.enabled or not gpu.present:
            raise Conflict(f"{gpu} is not enabled, and BioCloud touches no other.")
        if obstacle := host_obstacle(host) or gpu_obstacle(gpu) or vm_obstacle(vm):
            raise Conflict(obstacle)
        if gpu.held_by_id is not None or gpu.attachments.open().exists():
            raise Conflict(f"{gpu} is in use.")
        if vm.attachments.open().exists():
            raise Conflict(f"{vm} has a GPU, and its work must not be put at risk. Choose another VM.")
        waiting = Reservation.objects.filter(vm__host=host, state=State.QUEUED, estimated_start__isnull=False)
        windows = host.maintenance_windows.filter(Q(gpu=None) | Q(gpu=gpu), start__lte=now, end__gt=now)
        could_be_given_out = not gpu.quarantine and not windows.exists()
        if could_be_given_out and waiting.exists():
            raise Conflict(f"People are waiting for the GPUs of {host.name}.")
        booked = Reservation.objects.filter(vm__host=host, state=State.BOOKED, booked_start__lt=now + TRIAL_LIFE)
        if could_be_given_out and booked.exists():
            raise Conflict(f"A booking on {host.name} is about to start.")
        audit.record(None, "gpu.tried", f"{gpu} in {vm} on {host}.", now)
        return attachments.want(gpu, vm, now, trial_until=now + TRIAL_LIFE)


def end_trial(trial: Attachment, *, now: datetime) -> None:
    with changing(trial.gpu.host_id):
        policy = Policy.current()
        only = Attachment.objects.filter(pk=trial.pk)
        attachments.release(only, now, grace=policy.drain_grace, stuck_after=policy.stuck_after)
