"""What pages and the API show of the lab, in a number of queries that does not grow with the queue."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.contrib.auth.models import User
from django.db.models import Count

from gpuadmin import telemetry
from gpuadmin.availability import GpuState, gpu_obstacle, gpu_state
from gpuadmin.models import Attachment, Gpu, Host, Sample
from portal.models import WAITING_STATES, Alert, MaintenanceWindow, Reservation, SchedulerHeartbeat, State
from portal.moments import describe_moment

CHART_WINDOW = timedelta(minutes=3)
# A pipeline can queue thousands.
ROWS_SHOWN = 15


@dataclass(frozen=True)
class GpuStatus:
    gpu: Gpu
    attachment: Attachment | None
    reservation: Reservation | None
    samples: list[Sample]
    now: datetime
    # The one that is in force, if any.
    maintenance: MaintenanceWindow | None = None

    @property
    def state(self) -> GpuState:
        state = gpu_state(self.gpu, self.attachment)
        return GpuState.MAINTENANCE if state == GpuState.FREE and self.maintenance else state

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
        if self.maintenance:
            return f"Under maintenance until {describe_moment(self.maintenance.end)}: {self.maintenance.reason}"
        if self.gpu.looks_like_console:
            return "This looks like the host's own console adapter, not a compute GPU."
        if self.attachment is None and (obstacle := gpu_obstacle(self.gpu)):
            return obstacle
        return "A VM is restarted to take this GPU, and again to give it back." if self.gpu.cold_plug else ""


@dataclass(frozen=True)
class HostOverview:
    host: Host
    gpus: list[GpuStatus]
    # The first few of each, and how many there are.
    queue: list[Reservation]
    queue_length: int
    bookings: list[Reservation]
    booking_count: int
    maintenance: list[MaintenanceWindow]

    @property
    def free(self) -> int:
        return sum(status.state == GpuState.FREE for status in self.gpus)


@dataclass(frozen=True)
class Lab:
    now: datetime
    hosts: list[HostOverview]
    scheduler_is_running: bool
    alerts: list[Alert]
    administrator_ids: set[int]

    @property
    def hosts_with_plans(self) -> list[HostOverview]:
        return [host for host in self.hosts if host.bookings or host.maintenance]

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
    in_force = list(MaintenanceWindow.objects.filter(start__lte=now, end__gt=now))
    statuses = []
    for gpu in gpus:
        window = next((one for one in in_force if one.host_id == gpu.host_id and one.gpu_id in (None, gpu.pk)), None)
        if attachment := attachments.get(gpu.pk):
            reservation = next(iter(attachment.reservations.all()), None)
            statuses.append(GpuStatus(gpu, attachment, reservation, samples.get(attachment.pk, []), now, window))
        else:
            statuses.append(GpuStatus(gpu, None, None, [], now, window))
    return statuses


def look_at_lab(now: datetime) -> Lab:
    statuses = gpu_statuses(Gpu.objects.select_related("host"), now, CHART_WINDOW)
    shown = [status for status in statuses if status.gpu.enabled or status.attachment]
    waiting = Reservation.objects.filter(state__in=WAITING_STATES).select_related("user")
    counts = {
        (host, state): count
        for host, state, count in waiting.values_list("vm__host", "state").annotate(Count("pk")).order_by()
    }
    windows = list(MaintenanceWindow.objects.filter(end__gt=now).select_related("gpu"))

    def first(host: Host, state: State, order: str) -> tuple[list[Reservation], int]:
        count = counts.get((host.pk, state), 0)
        return list(
            waiting.filter(vm__host=host, state=state).order_by(order, "pk")[:ROWS_SHOWN] if count else ()
        ), count

    hosts = [
        HostOverview(
            host,
            [status for status in shown if status.gpu.host_id == host.pk],
            *first(host, State.QUEUED, "queue_position"),
            *first(host, State.BOOKED, "booked_start"),
            [window for window in windows if window.host_id == host.pk],
        )
        for host in Host.objects.all()
    ]
    alerts = list(Alert.objects.filter(cleared_at=None).select_related("host"))
    administrator_ids = set(User.objects.filter(is_staff=True).values_list("pk", flat=True))
    return Lab(now, hosts, SchedulerHeartbeat.is_fresh(now), alerts, administrator_ids)
