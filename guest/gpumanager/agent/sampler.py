"""The one child process that has NVML open. Ending it is how the agent lets go of the GPUs."""

from __future__ import annotations

import json
import os
import signal
import time
from collections.abc import Mapping
from typing import NoReturn

from gpumanager.agent import nvml
from gpumanager.agent.machine import Machine

EXIT_SECONDS = 2


class Sampler:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._unfinished = b""
        self.pid: int | None = None
        # Readable when there are samples; None while no child is sampling.
        self.pipe: int | None = None

    def start(self, cards: Mapping[str, str], interval: float) -> None:
        """Does nothing while an earlier child lives: stacking another on a hung NVML only adds a holder."""
        if not self._reaped():
            return
        self.pipe, write_end = os.pipe()
        # Forked, because starting Python afresh would add seconds to each attach in a small VM.
        self.pid = os.fork()
        if self.pid == 0:
            _sample_until_orphaned(write_end, cards, interval, self._machine)
        os.close(write_end)

    def read(self) -> list[list[nvml.Reading]]:
        """Call when the pipe is readable."""
        data = b"" if self.pipe is None else os.read(self.pipe, 65536)
        if not data:
            self.stop()
        *lines, self._unfinished = (self._unfinished + data).split(b"\n")
        return [json.loads(line) for line in lines]

    def stop(self) -> bool:
        """Says whether the child is gone. One that is stuck in the driver outlives even KILL."""
        if self.pipe is not None and self.pid is not None:
            os.close(self.pipe)
            self.pipe, self._unfinished = None, b""
            os.kill(self.pid, signal.SIGKILL)
            deadline = time.monotonic() + EXIT_SECONDS
            while not self._reaped() and time.monotonic() < deadline:
                time.sleep(0.005)
        return self._reaped()

    def _reaped(self) -> bool:
        if self.pid is not None and self.pipe is None and os.waitpid(self.pid, os.WNOHANG)[0]:
            self.pid = None
        return self.pid is None


def _sample_until_orphaned(pipe: int, cards: Mapping[str, str], interval: float, machine: Machine) -> NoReturn:
    try:
        # The port can be open only once, so a child that kept it would lock the next agent out.
        os.closerange(3, pipe)
        with os.fdopen(pipe, "w") as parent:
            for readings in nvml.samples(cards, interval, machine):
                print(json.dumps(readings), file=parent, flush=True)
    finally:
        os._exit(0)
