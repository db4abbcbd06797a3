"""Gets every process off the GPUs that are about to leave. NVIDIA's driver hangs for good otherwise."""

from __future__ import annotations

import logging
import math
import os
import signal
import time
from collections.abc import Mapping, Set
from contextlib import suppress

from gpumanager.agent.machine import Machine

INIT_PID = 1
# A request after so long a pause begins a new drain, with a new grace period.
ABANDONED_AFTER_SECONDS = 60

logger = logging.getLogger(__name__)


class Drain:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._warned_at: dict[int, float] = {}
        self._last_holders: set[int] = set()
        self._pressed_at = -math.inf

    def press(self, leaving: Set[str], computing: Mapping[str, Set[int]], grace: float, ours: int | None) -> list[int]:
        """Sends TERM to each new holder and KILL to each that has had its grace. Returns all that still hold.

        `leaving` has bus ids, `computing` maps bus ids to the processes that NVML lists, and `ours` is the sampler.
        """
        now = time.monotonic()
        if now - self._pressed_at > ABANDONED_AFTER_SECONDS:
            self._warned_at, self._last_holders = {}, set()
        self._pressed_at = now
        holders = self._holders(leaving, computing) if leaving else {}
        known = self._last_holders.union(*(computing.get(bus_id, ()) for bus_id in leaving))
        holders.update({pid: False for pid in known - holders.keys() if self._machine.is_exiting(pid)})
        holders = {pid: may_end for pid, may_end in holders.items() if pid != ours}
        self._last_holders = set(holders)
        self._warned_at = {pid: at for pid, at in self._warned_at.items() if pid in holders}
        for pid, may_end in holders.items():
            if not may_end or pid in (INIT_PID, os.getpid()):
                continue
            if pid not in self._warned_at:
                self._warned_at[pid] = now
                self._send(signal.SIGTERM, pid)
            elif now >= self._warned_at[pid] + grace:
                self._send(signal.SIGKILL, pid)
        return sorted(holders)

    def _holders(self, leaving: Set[str], computing: Mapping[str, Set[int]]) -> dict[int, bool]:
        """Each process that holds a leaving card -> whether it is ours to end."""
        users = self._machine.nvidia_users()
        staying = self._machine.nvidia_bus_ids() - leaving
        if not staying:
            # /dev/nvidiactl and /dev/nvidia-uvm can pin a card too.
            return dict.fromkeys(users, True)

        def nodes(cards: Set[str]) -> set[str | None]:
            return {self._machine.nvidia_node(bus_id) for bus_id in cards}

        def pids(cards: Set[str]) -> set[int]:
            return {pid for bus_id in cards for pid in computing.get(bus_id, ())}

        leaving_nodes, staying_nodes = nodes(leaving), nodes(staying)
        only_on_leaving = pids(leaving) - pids(staying)
        # A CUDA process may open every card while it uses one. If it could be another reservation's
        # work, it is named and waited for, and never ended.
        return {
            pid: pid in only_on_leaving or not opened & staying_nodes
            for pid, opened in users.items()
            if opened & leaving_nodes
        }

    def _send(self, ending: signal.Signals, pid: int) -> None:
        logger.info(
            "Sending %s to %s (pid %d), which holds a released GPU", ending.name, self._machine.process_name(pid), pid
        )
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, ending)
