"""What the guest's kernel says about its GPUs and processes."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

PCI_PATH = re.compile(r"([0-9a-f]{2}):([0-9a-f]{2}\.[0-7](?:/[0-9a-f]{2}\.[0-7])*)")


@dataclass(frozen=True)
class Machine:
    sys_devices: Path = Path("/sys/devices")
    dev: Path = Path("/dev")
    proc: Path = Path("/proc")
    nvidia_gpus: Path = Path("/proc/driver/nvidia/gpus")

    def bus_id(self, pci_path: str) -> str | None:
        """This guest's own address for the device at a path such as 00:01.2/00.0; None if it sees none.

        Only directories are listed, since reading a file of a half-removed device can hang.
        """
        match = PCI_PATH.fullmatch(pci_path)
        if match is None:
            return None
        device = self.sys_devices / f"pci0000:{match[1]}"
        for hop in match[2].split("/"):
            child = next((name for name in _names_in(device) if name[:5] == "0000:" and name[8:] == hop), None)
            if child is None:
                return None
            device /= child
        return device.name

    def nvidia_bus_ids(self) -> set[str]:
        return set(_names_in(self.nvidia_gpus))

    def nvidia_node(self, bus_id: str) -> str | None:
        """The name under /dev of one card."""
        with suppress(OSError):
            information = (self.nvidia_gpus / bus_id / "information").read_text(errors="replace")
            if minor := re.search(r"^Device Minor:\s*(\d+)", information, re.MULTILINE):
                return f"nvidia{minor[1]}"
        return None

    def nvidia_users(self) -> dict[int, set[str]]:
        """Each process that has a /dev/nvidia* open or mapped -> those names. NVML's own list misses some."""
        prefix = os.fsencode(self.dev / "nvidia")
        # Anchored at both ends, or a project in ~/dev/nvidia-tests would count.
        node = re.compile(rb"^(?:(?:\S+ +){5})?" + re.escape(prefix) + rb"([\w/-]*)(?: \(deleted\))?$", re.MULTILINE)
        users = {}
        for pid in filter(str.isdecimal, _names_in(self.proc)):
            suspects = (text for text in self._files_of(pid) if prefix in text)
            if found := {f"nvidia{suffix.decode()}" for text in suspects for suffix in node.findall(text)}:
                users[int(pid)] = found
        return users

    def process_name(self, pid: int) -> str:
        """Not the command line, which may hold secrets."""
        try:
            return (self.proc / str(pid) / "comm").read_text(errors="replace").strip()
        except OSError:
            return "unknown"

    def is_exiting(self, pid: int) -> bool:
        """Such a process already shows no files, while the kernel may take seconds more to close them."""
        process = self.proc / str(pid)
        try:
            state = (process / "stat").read_bytes().rpartition(b")")[2].split()[0]
        except (OSError, IndexError):
            return False
        return not _runs_a_program(process) and (state != b"Z" or len(_names_in(process / "task")) > 1)

    def _files_of(self, pid: str) -> Iterator[bytes]:
        """The path of each open file, then the whole memory map. Any of these can vanish while we look."""
        process = self.proc / pid
        if not _runs_a_program(process):
            # A kernel thread, unless it is a process that has outlived its main thread.
            others = (process / "task" / thread for thread in _names_in(process / "task") if thread != pid)
            survivor = next(filter(_runs_a_program, others), None)
            if survivor is None:
                return
            process = survivor
        for descriptor in _names_in(process / "fd"):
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


def _names_in(directory: Path) -> list[str]:
    try:
        return os.listdir(directory)  # noqa: PTH208
    except OSError:
        return []
