"""The scheduler as it runs in the server: one thread for the passes, and one for each host."""

import logging
from collections.abc import Callable
from datetime import timedelta

from django.conf import settings
from filelock import FileLock, Timeout

from gpuadmin.drivers.clock import Clock
from gpuadmin.looping import Loop, Task
from gpuadmin.stock import all_hosts
from portal.models import SchedulerHeartbeat
from portal.scheduler.agenda import Agenda
from portal.scheduler.archivist import Archivist
from portal.scheduler.crew import Crew
from portal.scheduler.mailer import AlertMailer, NoticeMailer, PasswordMailer
from portal.scheduler.webhooks import WebhookPoster

# The safety net, and how a change made by another process is noticed.
CHECK_SECONDS = 1.0
HEARTBEAT = timedelta(seconds=5)
STOP_SECONDS = 3.0
SIDE_JOBS: list[Callable[[Clock], Task]] = [AlertMailer, NoticeMailer, PasswordMailer, WebhookPoster, Archivist]

logger = logging.getLogger(__name__)


class Scheduler:
    def __init__(self) -> None:
        self._clock = Clock()
        self._loop = Loop("scheduler")
        # A thread each, so that a dead mail server delays no webhook, and neither delays a hand-over.
        couriers: list[Task] = [kind(self._clock) for kind in SIDE_JOBS]
        self._couriers = {Loop(type(courier).__name__): courier for courier in couriers}
        self._agenda = Agenda(self._clock)
        self._crew = Crew(self._clock)
        # The kernel frees this when its holder dies, however it dies.
        self._lock = FileLock(settings.DATA_DIR / "scheduler.lock", thread_local=False)
        self._standing_by = False
        self._beat_due = self._clock.monotonic()

    def start(self) -> None:
        self._loop.start(self)

    def wake(self) -> None:
        self._loop.wake()

    def wake_worker(self, host_id: int) -> None:
        self._crew.wake(host_id)

    def stop(self) -> None:
        """Leaves every GPU where it is."""
        self._loop.stop()
        self._loop.join(2 * STOP_SECONDS)

    def step(self) -> float:
        if not self.take_charge():
            return CHECK_SECONDS
        hosts = {host.pk: host for host in all_hosts()}
        self._crew.staff(hosts)
        for host_id in self._agenda.run_due_passes(hosts.values()):
            self._crew.wake(host_id)
        self._beat()
        return min(CHECK_SECONDS, self._agenda.seconds_until_deadline())

    def close(self) -> None:
        for loop in [*self._couriers, *self._crew.loops]:
            loop.stop()
        deadline = self._clock.monotonic() + STOP_SECONDS
        # Couriers too, so that what has just been sent is also marked as sent.
        for loop in [*self._crew.loops, *(self._couriers if self._lock.is_locked else ())]:
            loop.join(deadline - self._clock.monotonic())
        if self._lock.is_locked:
            SchedulerHeartbeat.objects.all().delete()
        # The lock is kept until the process ends, since a move may still be under way.

    def take_charge(self) -> bool:
        if not self._lock.is_locked:
            try:
                self._lock.acquire(blocking=False)
            except Timeout:
                if not self._standing_by:
                    logger.info("Another scheduler is running. This one stands by.")
                    self._standing_by = True
                return False
            for loop, courier in self._couriers.items():
                loop.start(courier)
        return True

    def _beat(self) -> None:
        if self._clock.monotonic() >= self._beat_due:
            self._beat_due = self._clock.monotonic() + HEARTBEAT.total_seconds()
            SchedulerHeartbeat.objects.update_or_create(pk=1, defaults={"at": self._clock.now()})
