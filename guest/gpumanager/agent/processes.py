"""What the guest's kernel says about its processes. Any of them can vanish while we look."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpumanager.agent.machine import names_in

PROC = Path("/proc")


def device_users(dev: Path) -> dict[int, set[str]]:
    """Each process that has a node under `dev` open or mapped -> the nodes' names. NVML's own list misses some."""
    prefix = os.fsencode(dev) + b"/"
    # Anchored at both ends, or a project in ~/dev/nvidia-tests would count.
    node = re.compile(rb"^(?:(?:\S+ +){5})?" + re.escape(prefix) + rb"([\w/-]+)(?: \(deleted\))?$", re.MULTILINE)
    users = {}
    for pid in filter(str.isdecimal, names_in(PROC)):
        suspects = (text for text in _files_of(pid) if prefix in text)
        if found := {name.decode() for text in suspects for name in node.findall(text)}:
            users[int(pid)] = found
    return users


def name_of(pid: int) -> str:
    """Not the command line, which may hold secrets."""
    try:
        return (PROC / str(pid) / "comm").read_text(errors="replace").strip()
    except OSError:
        return "unknown"


def is_exiting(pid: int) -> bool:
    """Such a process already shows no files, while the kernel may take seconds more to close them."""
    process = PROC / str(pid)
    try:
        state = (process / "stat").read_bytes().rpartition(b")")[2].split()[0]
    except (OSError, IndexError):
        return False
    return not _runs_a_program(process) and (state != b"Z" or len(names_in(process / "task")) > 1)


def _files_of(pid: str) -> Iterator[bytes]:
    """The path of each open file, then the whole memory map."""
    process = PROC / pid
    if not _runs_a_program(process):
        # A kernel thread, unless it is a process that has outlived its main thread.
        others = (process / "task" / thread for thread in names_in(process / "task") if thread != pid)
        survivor = next(filter(_runs_a_program, others), None)
        if survivor is None:
            return
        process = survivor
    for descriptor in names_in(process / "fd"):
        with suppress(OSError):
            yield os.fsencode((process / "fd" / descriptor).readlink())
    with suppress(OSError):
        yield (process / "maps").read_bytes()


def _runs_a_program(process: Path) -> bool:
    try:
        (process / "exe").readlink()
    except OSError:
        return False
    return True
