"""What pages and the API show of the lab, gathered in a fixed number of queries."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.contrib.auth.models import User

from gpuadmin import telemetry
from gpuadmin.availability import GpuState, gpu_obstacle, gpu_state
from gpuadmin.models import Attachment, Gpu, Host, Sample
from portal.models import Alert, Reservation, SchedulerHeartbeat, State

CHART_WINDOW = timedelta(minutes=3)


@dataclass(frozen=True)
class GpuStatus:
    gpu: Gpu
    attachment: Attachment | None
    reservation: Reservation | None
    samples: list[Sample]
    now: datetime

    @property
    def state(self) -> GpuState:
        return gpu_state(self.gpu, self.attachment)

    @property
    def latest(self) -> Sample | None:
        """None unless it is fresh: an old reading would pass a silent agent off as an idle card."""
        if self.samples and self.now - self.samples[-1].taken_at <= telemetry.FRESH_FOR:
            return self.samples[-1]
        return None

    @property
    def warning(self) -> str:
        """Anyone may read this, so it names no process."""
        if self.state == GpuState.EXTERNAL:
            return "It was put into a VM by hand, outside BioCloud."
        if self.state == GpuState.STUCK:
            return "It has not left its last VM. No one gets it until it does."
        if self.gpu.quarantine:
            return "It failed to work, and is out of service until an administrator has checked it."
        if self.gpu.looks_like_console:
            return "This looks like the host's own console adapter, not a compute GPU."
        if self.attachment is None and (obstacle := gpu_obstacle(self.gpu)):
            return obstacle
        return "A VM is restarted to take this GPU, and again to give it back." if self.gpu.cold_plug else ""


@dataclass(frozen=True)
class HostOverview:
    host: Host
    gpus: list[GpuStatus]
    queue: list[Reservation]

    @property
    def free(self) -> int:
        return sum(status.state == GpuState.FREE for status in self.gpus)


@dataclass(frozen=True)
class Lab:
    now: datetime
    hosts: list[HostOverview]
    open_reservations: list[Reservation]
    scheduler_is_running: bool
    alerts: list[Alert]
    administrator_ids: set[int]

    def gpus_of(self, reservation: Reservation) -> list[GpuStatus]:
        return [status for host in self.hosts for status in host.gpus if status.reservation == reservation]


def gpu_statuses(gpus: Iterable[Gpu], now: datetime, history: timedelta = telemetry.FRESH_FOR) -> list[GpuStatus]:
    gpus = list(gpus)
    attachments = {
        attachment.gpu_id: attachment
        for attachment in Attachment.objects.open()
        .filter(gpu__in=gpus)
        .select_related("vm")
        .prefetch_related("reservations__user")
    }
    samples = telemetry.samples_since(attachments.values(), now - history)
    statuses = []
    for gpu in gpus:
        if attachment := attachments.get(gpu.pk):
            reservation = next(iter(attachment.reservations.all()), None)
            statuses.append(GpuStatus(gpu, attachment, reservation, samples.get(attachment.pk, []), now))
        else:
            statuses.append(GpuStatus(gpu, None, None, [], now))
    return statuses


def look_at_lab(now: datetime) -> Lab:
    statuses = gpu_statuses(Gpu.objects.select_related("host"), now, CHART_WINDOW)
    shown = [status for status in statuses if status.gpu.enabled or status.attachment]
    reservations = list(Reservation.objects.open().with_details().order_by("queue_position", "pk"))
    queued = [reservation for reservation in reservations if reservation.state == State.QUEUED]
    hosts = [
        HostOverview(
            host,
            gpus=[status for status in shown if status.gpu.host_id == host.pk],
            queue=[reservation for reservation in queued if reservation.vm.host_id == host.pk],
        )
        for host in Host.objects.all()
    ]
    alerts = list(Alert.objects.filter(cleared_at=None).select_related("host"))
    administrator_ids = set(User.objects.filter(is_staff=True).values_list("pk", flat=True))
    return Lab(now, hosts, reservations, SchedulerHeartbeat.is_fresh(now), alerts, administrator_ids)
