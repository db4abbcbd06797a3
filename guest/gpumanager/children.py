"""Child processes that work on a reservation's GPUs."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from contextlib import suppress

PR_SET_PDEATHSIG = 1


def ending_with_us() -> Callable[[], None]:
    """A `preexec_fn`: the child gets TERM if we are killed outright, and so does not keep the GPU from lapsing."""
    parent, prctl = os.getpid(), None
    with suppress(ImportError, AttributeError):
        import ctypes

        prctl = ctypes.CDLL(None).prctl

    def prepare() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        if prctl is not None:
            prctl(PR_SET_PDEATHSIG, int(signal.SIGTERM))
        if os.getppid() != parent:
            os._exit(1)

    return prepare
