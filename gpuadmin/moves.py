"""The slow things that we do to a VM. A move touches no database, so it can run in a thread of its own."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta

from gpuadmin import telemetry
from gpuadmin.agent.link import AgentError, AgentLink
from gpuadmin.drivers.interface import Driver, DriverError, HostUnreachable, VmBusy, VmInfo

GUEST_POLL_SECONDS = 0.1
RETRY_SECONDS = 5

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    # The VM after the move; None if the move left its devices alone, or if `failed`.
    vm: VmInfo | None = None
    problem: str = ""
    # The move broke off, so the host must be asked what state it left behind.
    failed: bool = False
    retry_in: float = 0


@dataclass(frozen=True)
class Attach:
    address: str

    def perform(self, driver: Driver, uuid: str) -> Outcome:
        return Outcome(vm=driver.attach(uuid, self.address))


@dataclass(frozen=True)
class Watch:
    """Asks the agent whether it sees these GPUs, and to sample those that it does."""

    link: AgentLink
    paths: frozenset[str]
    urgent: bool

    def perform(self, driver: Driver, uuid: str) -> Outcome:
        self.link.watch(self.paths, telemetry.INTERVAL)
        # A pause even after success, or an agent that contradicts itself could keep the worker spinning.
        return Outcome(retry_in=GUEST_POLL_SECONDS if self.urgent else RETRY_SECONDS)


@dataclass(frozen=True)
class Detach:
    """One move, so that no unplug is ever requested except straight after a drain that found no holder."""

    link: AgentLink | None
    # Host address -> guest path.
    gpus: Mapping[str, str]
    grace: timedelta
    # The guest paths of the VM's other cards.
    staying: frozenset[str]
    urgent: bool

    def perform(self, driver: Driver, uuid: str) -> Outcome:
        if self.link is not None and (holders := self.link.drain(self.gpus.values(), self.grace)):
            # The agent needs NVML to tell whose work is on which card, and forgets it when the host goes away.
            if self.link.watching != (paths := self.staying | set(self.gpus.values())):
                self.link.watch(paths, telemetry.INTERVAL)
            names = ", ".join(f"{holder.name} (pid {holder.pid})" for holder in holders[:5])
            return Outcome(
                problem=f"Still in use by {names}.", retry_in=GUEST_POLL_SECONDS * 2 if self.urgent else RETRY_SECONDS
            )
        vm = None
        for address in self.gpus:
            vm = driver.detach(uuid, address)
            if address in vm.devices:
                return Outcome(vm, "The guest has not answered the unplug request.", retry_in=RETRY_SECONDS)
        return Outcome(vm)


Move = Attach | Watch | Detach


def perform(move: Move, driver: Driver, uuid: str) -> Outcome:
    try:
        return move.perform(driver, uuid)
    except (HostUnreachable, VmBusy):
        # No verdict on the GPU or the VM, so the move is simply tried again.
        return Outcome(failed=True, retry_in=1)
    except (DriverError, AgentError) as error:
        problem = str(error)
    except Exception as error:
        logger.exception("%s broke off", move)
        problem = f"BioCloud hit an error of its own ({type(error).__name__}). The server's log has the details."
    return Outcome(problem=problem, failed=True, retry_in=RETRY_SECONDS)
