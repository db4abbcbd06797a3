"""The command and all that it starts. They stay in our process group, so terminals and job control work as ever."""

from __future__ import annotations

import os
import re
import signal
import subprocess
import time
from collections.abc import Set
from contextlib import suppress
from pathlib import Path

from gpumanager.agent.machine import names_in

ENDINGS = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
ORPHANS_GRACE_SECONDS = 30
# For a signal that is sent to a group, or to each of its members in turn, to have reached them all.
SPREAD_SECONDS = 0.05


class Witness:
    """A process that blocks what we block, and so shows whether a signal was sent to us alone or to the whole group."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL)
        self.pid = self._process.pid

    def saw(self, number: int) -> bool:
        time.sleep(SPREAD_SECONDS)
        return bool(int(_status(self.pid, "ShdPnd") or "0", 16) >> (number - 1) & 1)

    def dismiss(self) -> None:
        self._process.communicate()


def supervise(child: subprocess.Popen[bytes], heeded: Set[signal.Signals]) -> int:
    """`heeded` and SIGCHLD must be blocked. Returns the command's exit code, or minus the signal that ended it."""
    witness, is_ending, all_were_told = Witness(), False, False
    while child.poll() is None:
        number = signal.sigwaitinfo({*heeded, signal.SIGCHLD}).si_signo
        if number == signal.SIGCHLD:
            _reap_all_but({child.pid, witness.pid})
            continue
        # Many programs take a second signal for "stop at once, and save nothing".
        if went_to_all := witness.saw(number):
            witness.dismiss()
            witness = Witness()
        else:
            child.send_signal(number)
        if number in ENDINGS:
            is_ending, all_were_told = True, went_to_all
    witness.dismiss()
    # A signal to the group can end the command before we get to hear of it.
    if ENDINGS & signal.sigpending():
        is_ending = all_were_told = True
    if is_ending:
        _see_off_orphans(all_were_told)
    return child.returncode


def _see_off_orphans(were_told: bool) -> None:
    """A shell that is ended leaves its job running, with the UUID of a card that is about to be someone else's."""
    deadline, told = time.monotonic() + ORPHANS_GRACE_SECONDS, _children() if were_told else set()
    while orphans := _children():
        is_overdue = time.monotonic() > deadline
        for pid in orphans if is_overdue else orphans - told:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL if is_overdue else signal.SIGTERM)
        told |= orphans
        time.sleep(SPREAD_SECONDS)
        _reap_all_but(set())
        if is_overdue:
            return


def _reap_all_but(ours: Set[int]) -> None:
    with suppress(ChildProcessError):
        while (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)) and ended.si_pid not in ours:
            os.waitpid(ended.si_pid, 0)


def _children() -> set[int]:
    pids = (int(name) for name in names_in(Path("/proc")) if name.isdecimal())
    return {pid for pid in pids if _status(pid, "PPid") == str(os.getpid())}


def _status(pid: int, field: str) -> str:
    with suppress(OSError):
        if found := re.search(rf"^{field}:\s*(\w+)", Path(f"/proc/{pid}/status").read_text(errors="replace"), re.M):
            return found[1]
    return ""
