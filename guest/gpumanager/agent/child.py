"""Runs in a child process whatever might hang, so that the agent itself always answers."""

from __future__ import annotations

import json
import logging
import os
import signal
import time
from contextlib import suppress
from typing import Any, Callable, NoReturn

logger = logging.getLogger(__name__)


def fork_writing_to_pipe(work: Callable[[int], None]) -> tuple[int, int]:
    """Returns the child's pid and the pipe's other end. Forked, because starting Python afresh can take seconds."""
    read_end, write_end = os.pipe()
    pid = os.fork()
    if pid == 0:
        _be_the_child(work, write_end)
    os.close(write_end)
    return pid, read_end


class Child:
    """One call of a function, which must return a small JSON value. It is killed at its deadline."""

    def __init__(self, name: str, work: Callable[[], Any], seconds: float) -> None:
        self.name = name
        self.pid, self._pipe = fork_writing_to_pipe(lambda pipe: _send(pipe, work()))
        self._deadline = time.monotonic() + seconds
        self._reaped = False
        # None if it crashed or was killed.
        self.result: Any = None

    @property
    def overdue(self) -> bool:
        return time.monotonic() > self._deadline

    def has_ended(self) -> bool:
        """A child that is stuck in the kernel outlives KILL, and so never ends."""
        if not self._reaped and os.waitpid(self.pid, os.WNOHANG)[0]:
            self._reaped = True
            os.set_blocking(self._pipe, False)
            with suppress(OSError, ValueError):
                self.result = json.loads(os.read(self._pipe, 65536))
            os.close(self._pipe)
        if self.overdue:
            self.kill()
        return self._reaped

    def kill(self) -> None:
        """Also kills the programs that it started."""
        if not self._reaped:
            for send in (os.killpg, os.kill):
                with suppress(ProcessLookupError):
                    send(self.pid, signal.SIGKILL)


def _send(pipe: int, result: object) -> None:
    os.write(pipe, json.dumps(result).encode())


def _be_the_child(work: Callable[[int], None], pipe: int) -> NoReturn:
    try:
        # The port can be open only once, so a child that kept it would lock the next agent out.
        os.closerange(3, pipe)
        os.setpgid(0, 0)
        work(pipe)
    except BrokenPipeError:
        pass
    except Exception:
        logger.exception("A child of the agent failed")
    finally:
        os._exit(0)
