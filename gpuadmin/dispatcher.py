"""Runs one host's moves: one at a time for each VM, so that a slow VM delays no other."""

import logging
from collections.abc import Callable, Iterable, Set
from concurrent.futures import Future
from functools import partial

from gpuadmin import moves
from gpuadmin.drivers.clock import Clock
from gpuadmin.drivers.interface import Driver
from gpuadmin.looping import Launch
from gpuadmin.moves import Move, Outcome, ShutDown, Start
from gpuadmin.survey import Survey

logger = logging.getLogger(__name__)


class Dispatcher:
    """Everything here is keyed by the VM's UUID."""

    def __init__(self, clock: Clock, launch: Launch, wake: Callable[[], None]) -> None:
        self._clock = clock
        self._launch = launch
        self._wake = wake
        self._under_way: dict[str, tuple[Move, Future[Outcome]]] = {}
        # When each kind of move may be repeated. Another kind need not wait.
        self._resting: dict[tuple[str, type[Move]], float] = {}
        self.unrecorded: dict[str, tuple[Move, Outcome]] = {}

    @property
    def busy(self) -> Set[str]:
        return self._under_way.keys()

    @property
    def any_running(self) -> bool:
        return not all(future.done() for _, future in list(self._under_way.values()))

    def rests_end_at(self) -> Iterable[float]:
        return self._resting.values()

    def choose(self, uuid: str, possible: Iterable[Move]) -> Move | None:
        return next((move for move in possible if (uuid, type(move)) not in self._resting), None)

    def begin(self, move: Move, driver: Driver, uuid: str) -> None:
        future = self._launch(partial(moves.perform, move, driver, uuid))
        self._under_way[uuid] = (move, future)
        future.add_done_callback(lambda _: self._wake())

    def collect(self, survey: Survey) -> None:
        """Brings the survey up to date with the moves that have finished."""
        for uuid, (move, future) in list(self._under_way.items()):
            if not future.done():
                continue
            outcome = future.result()
            if outcome.broke_off:
                logger.warning("%s of VM %s broke off. %s", type(move).__name__, uuid, outcome.problem)
                survey.look_at_all_vms(busy=self.busy - {uuid})
            elif outcome.vm is not None:
                survey.vms[uuid] = outcome.vm
            del self._under_way[uuid]
            self.unrecorded[uuid] = (move, outcome)
            self._resting[uuid, type(move)] = self._clock.monotonic() + outcome.retry_in
            if isinstance(move, Start):
                self._resting.pop((uuid, ShutDown), None)
        now = self._clock.monotonic()
        self._resting = {key: until for key, until in self._resting.items() if until > now}

    def forget_finished(self) -> None:
        """For a new connection, whose survey is more recent than anything that these could tell."""
        self.unrecorded.clear()
        self._under_way = {uuid: job for uuid, job in self._under_way.items() if not job[1].done()}
