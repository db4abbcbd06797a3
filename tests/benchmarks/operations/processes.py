"""What a server's processes use, from /proc."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path


def family(process):
    """The fields of /proc/PID/stat that follow the name, for each process of its session."""
    found = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = stat.read_text().rpartition(") ")[2].split()
            if int(fields[3]) == process.pid:
                found[int(stat.parent.name)] = fields
    return found


def megabytes(process):
    """Resident memory. What its processes share is counted for each."""
    statuses = (Path(f"/proc/{pid}/status").read_text() for pid in family(process))
    return sum(int(re.search(r"VmRSS:\s*(\d+)", status)[1]) for status in statuses) * 1024 / 1e6


class CpuMeter:
    def __init__(self, server):
        self._server = server
        self._began, self._before = time.monotonic(), self._seconds()

    def percents(self):
        """Of one core, since it was made."""
        elapsed = time.monotonic() - self._began
        return {name: 100 * (seconds - self._before[name]) / elapsed for name, seconds in self._seconds().items()}

    def _seconds(self):
        def used(*processes):
            ticks = sum(int(fields[11]) + int(fields[12]) for one in processes for fields in family(one).values())
            return ticks / os.sysconf("SC_CLK_TCK")

        ours = {"web": used(self._server.web), "scheduler": used(*self._server.schedulers), "load": time.process_time()}
        user, nice, system, _, _, *interrupts = map(int, Path("/proc/stat").read_text().split()[1:8])
        everything = (user + nice + system + sum(interrupts)) / os.sysconf("SC_CLK_TCK")
        return ours | {"all else": everything - sum(ours.values())}
