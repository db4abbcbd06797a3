"""The real agent in a process of its own, with a made-up /sys and /dev, talking to the real host's end."""

import os
import select
import socket
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

from gpuadmin.agent.link import AgentLink
from gpuadmin.drivers.clock import Clock
from tests.support.server import ROOT
from tests.support.waiting import wait_for

# Its /dev is the test's own directory, so the only processes that it can find and end are the test's.
RUN_AGENT = """
import os, sys
from pathlib import Path
from gpumanager.agent.machine import Machine
from gpumanager.agent.port import Port
from gpumanager.agent.service import Agent
root, port = Path(os.environ["NVML_ROOT"]), int(sys.argv[1])
os.set_blocking(port, False)
agent = Agent(Port(port), Machine(root / "sys/devices", root / "dev", Path("/proc"), root / "proc/driver/nvidia/gpus"))
while True:
    agent.step()
"""
HOLD = """
import ctypes, os, signal, sys, threading, time
manner, *nodes = sys.argv[1:]
descriptors = [os.open(node, os.O_RDONLY) for node in nodes]
if manner == "stubborn":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
if manner == "mapped":
    ctypes.CDLL(None).mmap(None, 1, 1, 1, descriptors[0], ctypes.c_long(0))
    os.close(descriptors[0])
if manner == "large":
    ballast = b"x" * 500_000_000
print(flush=True)
if manner == "leaderless":
    threading.Thread(target=time.sleep, args=(120,)).start()
    ctypes.CDLL(None).pthread_exit(None)
time.sleep(120)
"""


class SocketChannel:
    def __init__(self, end):
        self._end = end

    def read(self, timeout):
        return self._end.recv(65536) if select.select([self._end], [], [], timeout)[0] else b""

    def write(self, data):
        self._end.sendall(data)

    def close(self):
        self._end.close()


class Guest:
    def __init__(self, root, library_dir):
        self.root = root
        self._processes = []
        for directory in ("dev", "run/nvml", "sys/bus/pci/devices"):
            (root / directory).mkdir(parents=True)
        self.load_driver()
        host_end, guest_end = socket.socketpair()
        search = {"NVML_ROOT": str(root), "LD_LIBRARY_PATH": str(library_dir), "PYTHONPATH": str(ROOT / "guest")}
        with guest_end:
            port = guest_end.fileno()
            self.agent = self._start(RUN_AGENT, str(port), env=os.environ | search, pass_fds=[port])
        self.channel = SocketChannel(host_end)
        self.link = AgentLink(self.channel, Clock())
        wait_for(lambda: self.link.poll() or self.link.answering, "a greeting")

    def close(self):
        samplers = self.users() - {process.pid for process in self._processes}
        for pid in samplers:
            os.kill(pid, 9)
        for process in self._processes:
            process.kill()
            process.communicate()
        self.channel.close()

    def load_driver(self):
        (self.root / "dev/nvidiactl").write_text("x")

    def plug(self, number):
        """Returns the card's PCI path. Its bus and its minor differ from its number, as real ones may."""
        bus_id = self.bus_id(number)
        (self.root / f"sys/devices/pci0000:00/0000:00:02.{number}/{bus_id}").mkdir(parents=True)
        (self.root / "sys/bus/pci/devices" / bus_id).touch()
        card = self.root / "proc/driver/nvidia/gpus" / bus_id
        card.mkdir(parents=True)
        (card / "information").write_text(f"Model: \t\t Stand-in\nDevice Minor: \t {7 - number}\n")
        (self.root / "dev" / self.node(number)).write_text("x")
        return f"00:02.{number}/00.0"

    def bus_id(self, number):
        return f"0000:{10 + number:02x}:00.0"

    def node(self, number):
        return f"nvidia{7 - number}"

    def hold(self, *nodes, manner="polite", computing_on=None):
        process = self._start(HOLD, manner, *(self.root / "dev" / node for node in nodes), stdout=subprocess.PIPE)
        process.stdout.readline()
        if computing_on is not None:
            (self.root / "run/nvml" / self.bus_id(computing_on)).write_text(f"{process.pid}\n")
        return process

    def watch(self, *paths):
        self.link.watch(paths, timedelta(seconds=0.1))

    def readings(self):
        return wait_for(lambda: self.link.poll() or self.link.take_readings(), "a sample")

    def drain(self, *paths, grace=60):
        return [holder.pid for holder in self.link.drain(paths, timedelta(seconds=grace))]

    def users(self):
        """Who has one of this guest's device nodes open, found without the agent's code."""
        listing = subprocess.run(
            ["find", *Path("/proc").glob("[0-9]*/fd"), "-lname", f"{self.root}/dev/*"], capture_output=True, text=True
        )
        return {int(path.split("/")[2]) for path in listing.stdout.split()}

    def _start(self, script, *arguments, **options):
        self._processes.append(subprocess.Popen([sys.executable, "-c", script, *arguments], **options))
        return self._processes[-1]
