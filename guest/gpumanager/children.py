"""Child processes that work on a reservation's GPUs."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from contextlib import suppress

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36


def adopt_orphans() -> None:
    """A descendant whose parent ends becomes our child, where we can find it."""
    _prctl()(PR_SET_CHILD_SUBREAPER, 1)


def ending_with_us() -> Callable[[], None]:
    """A `preexec_fn`: the child gets TERM if we are killed outright, and so does not keep the GPU from lapsing."""
    parent, prctl = os.getpid(), _prctl()

    def prepare() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        prctl(PR_SET_PDEATHSIG, int(signal.SIGTERM))
        if os.getppid() != parent:
            os._exit(1)

    return prepare


def _prctl() -> Callable[[int, int], object]:
    with suppress(ImportError, AttributeError):
        import ctypes

        return ctypes.CDLL(None).prctl
    return lambda option, value: None
