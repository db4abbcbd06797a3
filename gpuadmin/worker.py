"""Looks after one host: it alone talks to that host, and it alone records what it sees there.

Moves run beside it, one at a time for each VM, so that a slow VM delays no other.
"""

import logging
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from django.conf import settings

from gpuadmin import inventory, moves, reconciler, telemetry
from gpuadmin.agent.switchboard import Switchboard
from gpuadmin.drivers import registry
from gpuadmin.drivers.clock import Clock
from gpuadmin.drivers.interface import Driver, DriverError, HostUnreachable, Power
from gpuadmin.locking import announce_change, locked, save_changes
from gpuadmin.models import Attachment, Host, Vm
from gpuadmin.moves import Move, Outcome
from gpuadmin.reconciler import Situation
from gpuadmin.survey import Survey

BEAT_SECONDS = 1.0
RECONNECT_SECONDS = 3

logger = logging.getLogger(__name__)

Launch = Callable[[Callable[[], Outcome]], Future[Outcome]]


@dataclass(frozen=True)
class Contact:
    """What is only good for as long as one connection lasts."""

    driver: Driver
    survey: Survey
    agents: Switchboard


class HostWorker:
    def __init__(self, host: Host, clock: Clock, launch: Launch, wake: Callable[[], None]) -> None:
        self._host = host
        self._clock = clock
        self._launch = launch
        self._wake = wake
        self._contact: Contact | None = None
        self._reconnect_at = clock.monotonic()
        self._agentless: set[str] = set()
        self._reconciled_revision = -1
        self._reconcile_at = clock.monotonic()
        # These three are keyed by the VM's UUID.
        self._under_way: dict[str, tuple[Move, Future[Outcome]]] = {}
        self._unrecorded: dict[str, tuple[Move, Outcome]] = {}
        self._resting: dict[str, tuple[type[Move], float]] = {}

    def step(self) -> float:
        if self._contact is None and self._clock.monotonic() < self._reconnect_at:
            return self._reconnect_at - self._clock.monotonic()
        try:
            contact = self._contact or self._connect()
            self._collect_outcomes(contact)
            contact.agents.poll(self._vms_with_ports(contact))
            if self._has_news():
                for uuid, move in self._reconcile(contact).items():
                    self._begin(move, contact.driver, uuid)
            # Last, so that a hand-over never waits for a survey.
            if contact.survey.catch_up(busy=self._under_way.keys()):
                self._reconcile_at = self._clock.monotonic()
        except DriverError as error:
            self._lose_contact(error)
            return RECONNECT_SECONDS
        except Host.DoesNotExist:
            # Just removed; the scheduler is about to stop this worker.
            return BEAT_SECONDS
        return self._reconcile_at - self._clock.monotonic()

    def close(self) -> None:
        contact, self._contact = self._contact, None
        if contact is not None:
            contact.agents.close()
            contact.driver.close()

    def _connect(self) -> Contact:
        self._host = Host.objects.get(pk=self._host.pk)
        driver = registry.connect(
            self._host.uri, on_change=self._wake, simulator_dir=settings.SIMULATOR_DIR, clock=self._clock
        )
        try:
            self._contact = Contact(driver, Survey(driver, self._clock), Switchboard(driver, self._clock))
        except BaseException:
            driver.close()
            raise
        # The new survey is more recent than anything that finished moves could tell.
        self._unrecorded.clear()
        self._under_way = {uuid: job for uuid, job in self._under_way.items() if not job[1].done()}
        logger.info("Connected to %s", self._host)
        return self._contact

    def _lose_contact(self, error: DriverError) -> None:
        self.close()
        self._reconnect_at = self._clock.monotonic() + RECONNECT_SECONDS
        with locked(self._host.pk) as host:
            if save_changes(host, state=Host.State.UNREACHABLE, problem=str(error)):
                logger.warning("%s is unreachable: %s", host, error)
                announce_change(host)

    def _has_news(self) -> bool:
        """False when we were woken only by the echo of our own announcement."""
        if self._unrecorded or self._clock.monotonic() >= self._reconcile_at:
            return True
        return not Host.objects.filter(pk=self._host.pk, revision=self._reconciled_revision).exists()

    def _vms_with_ports(self, contact: Contact) -> set[str]:
        live = (vm for vm in contact.survey.vms.values() if vm.power is not Power.STOPPED)
        return {vm.uuid for vm in live if vm.has_agent_port} - self._agentless

    def _begin(self, move: Move, driver: Driver, uuid: str) -> None:
        future = self._launch(partial(moves.perform, move, driver, uuid))
        self._under_way[uuid] = (move, future)
        future.add_done_callback(lambda _: self._wake())

    def _collect_outcomes(self, contact: Contact) -> None:
        for uuid, (move, future) in list(self._under_way.items()):
            if not future.done():
                continue
            outcome = future.result()
            if outcome.failed:
                logger.warning("%s on %s broke off. %s", type(move).__name__, self._host, outcome.problem)
                contact.survey.look_at_all_vms(busy=self._under_way.keys() - {uuid})
            elif outcome.vm is not None:
                contact.survey.vms[uuid] = outcome.vm
            del self._under_way[uuid]
            self._unrecorded[uuid] = (move, outcome)
            self._resting[uuid] = (type(move), self._clock.monotonic() + outcome.retry_in)
        now = self._clock.monotonic()
        self._resting = {uuid: rest for uuid, rest in self._resting.items() if rest[1] > now}

    def _reconcile(self, contact: Contact) -> dict[str, Move]:
        """Records all that was seen, in one transaction, and returns the moves to begin after it."""
        to_begin = {}
        with locked(self._host.pk) as host:
            if host.uri != self._host.uri:
                raise HostUnreachable("Its URI has changed, and is about to be tried.")
            now = self._clock.now()
            changed = save_changes(host, state=Host.State.REACHABLE, problem="")
            changed |= inventory.record_gpus(host, contact.survey.gpus)
            changed |= inventory.record_vms(host, contact.survey.vms)
            tracked = Attachment.objects.open().filter(gpu__host=host).select_related("gpu")
            if inventory.recall_strays(host, contact.survey.vms, tracked, now):
                changed, tracked = True, tracked.all()
            attachments = defaultdict(list)
            for attachment in tracked:
                attachments[attachment.vm_id].append(attachment)
            vms = {str(vm.uuid): vm for vm in host.vms.all()}
            for uuid, vm in vms.items():
                changed |= _record_agent(vm, contact.agents)
                situation = _situation(vm, attachments[vm.pk], contact)
                _record_readings(situation, self._clock)
                if uuid in self._under_way:
                    continue
                if uuid in self._unrecorded:
                    changed |= reconciler.note_outcome(situation, *self._unrecorded[uuid], now)
                changed |= reconciler.observe(situation, now)
                move = reconciler.next_move(situation)
                # Only a repeat has to wait: a release must not sit out the pause after a failed watch.
                if move and not (uuid in self._resting and isinstance(move, self._resting[uuid][0])):
                    to_begin[uuid] = move
            if changed:
                announce_change(host)
        self._unrecorded.clear()
        self._reconciled_revision = host.revision
        rests = [until for _, until in self._resting.values()]
        self._reconcile_at = min([self._clock.monotonic() + BEAT_SECONDS, *rests])
        self._agentless = {uuid for uuid, vm in vms.items() if vm.agentless}
        return to_begin


def _record_agent(vm: Vm, agents: Switchboard) -> bool:
    link = agents.link(str(vm.uuid))
    if link is not None and link.answering:
        return save_changes(vm, agent=Vm.Agent.CONNECTED)
    if vm.agent == Vm.Agent.CONNECTED and (link is None or link.silent):
        return save_changes(vm, agent=Vm.Agent.SILENT)
    return False


def _situation(vm: Vm, attachments: list[Attachment], contact: Contact) -> Situation:
    info = contact.survey.vms.get(str(vm.uuid))
    link = contact.agents.link(str(vm.uuid))
    answering = link is not None and link.answering and not vm.agentless
    return Situation(vm, attachments, info.devices if info else {}, link if answering else None)


def _record_readings(situation: Situation, clock: Clock) -> None:
    """Keeps only readings about cards that we gave to this VM, whatever else it claims."""
    if situation.agent is None:
        return
    readings = {reading.path: reading for reading in situation.agent.take_readings()}
    for attachment in filter(situation.holds, situation.attachments):
        if reading := readings.get(situation.path(attachment)):
            telemetry.record(attachment, reading, clock.now())
