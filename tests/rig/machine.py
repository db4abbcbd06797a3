"""Starts the emulated GPU server, and looks inside its guests."""

import base64
import importlib.util
import json
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pynvml

from tests.nvml.build import build_stand_in
from tests.support.waiting import wait_for

HERE = Path(__file__).parent
GPU_SERVER = HERE / "server/gpu-server"
PROGRAMS = ["qemu-system-x86_64", "libvirtd", "virsh", "qemu-ga", "busybox", "socat", "cpio", "depmod", "xz", "cc"]
SEARCH_PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"
FIRST, SECOND, WITH_AUDIO, LARGE = (f"0000:0{bus}:00.0" for bus in (1, 2, 3, 4))
AUDIO = "0000:03:00.1"
# Behind one bridge, and so in one IOMMU group.
TWINS = ["0000:06:01.0", "0000:06:02.0"]
GPUS = [FIRST, SECOND, WITH_AUDIO, LARGE, *TWINS]


def what_is_missing():
    """Why the rig cannot run here; "" if it can."""
    if absent := [name for name in PROGRAMS if not shutil.which(name, path=SEARCH_PATH)]:
        return f"The rig needs {', '.join(absent)}. .ci/run lists the packages."
    if not Path("/usr/lib/python3.11/os.py").exists() or not Path("/usr/lib/x86_64-linux-gnu").exists():
        return "The rig is built from Debian 12 on x86-64."
    if importlib.util.find_spec("libvirt") is None:
        return "The rig needs libvirt-python, which needs libvirt's headers."
    return ""


class Guest:
    def __init__(self, domain):
        self.domain = domain
        self.uuid = domain.UUIDString()

    def run(self, script):
        """Through qemu-guest-agent, which the product itself never uses."""
        started = self._ask("guest-exec", path="/bin/sh", arg=["-c", script], **{"capture-output": True})

        def finished():
            status = self._ask("guest-exec-status", pid=started["pid"])
            return status if status["exited"] else None

        status = wait_for(finished, script, timeout=120)
        output, errors = (base64.b64decode(status.get(f"{name}-data", "")).decode() for name in ("out", "err"))
        assert status.get("exitcode") == 0, f"{script} failed: {output}{errors}"
        return output.strip()

    def spawn(self, script):
        """Returns the pid of a script left running."""
        return self._ask("guest-exec", path="/bin/sh", arg=["-c", script])["pid"]

    def is_alive(self, pid):
        return not self._ask("guest-exec-status", pid=pid)["exited"]

    def gpus(self):
        """The stand-in cards that the guest's own kernel sees."""
        found = self.run("grep -lxE '0x1111|0x0100|0x293e' /sys/bus/pci/devices/*/device || true")
        return [Path(path).parent.name for path in found.split()]

    def boot_id(self):
        return self.run("cat /proc/sys/kernel/random/boot_id")

    def start_agent(self):
        self.run("/share/start-agent && /share/await-agent")

    def await_boot(self, earlier_boot_id=None):
        import libvirt

        def has_booted():
            with suppress(libvirt.libvirtError):
                self._ask("guest-ping", patience=3)
                return self.boot_id() != earlier_boot_id
            return False

        wait_for(has_booted, "the guest to boot", timeout=240, pause=1)

    def _ask(self, command, patience=60, **arguments):
        import libvirt_qemu

        request = json.dumps({"execute": command, "arguments": arguments})
        return json.loads(libvirt_qemu.qemuAgentCommand(self.domain, request, patience, 0))["return"]


class Rig:
    def __init__(self, state, port):
        self.state = state
        self.uri = f"qemu+tcp://127.0.0.1:{port}/system"
        self._environment = os.environ | {"RIG_STATE": str(state), "RIG_PORT": str(port), "PATH": SEARCH_PATH}

    def boot(self):
        _fill_share(self.state / "share")
        try:
            self.control("up")
        except AssertionError:
            # The emulated server has been known to crash as it boots, which says nothing of the product.
            self.control("down")
            self.control("up")

    def connect(self):
        import libvirt

        from gpuadmin.drivers.libvirt.connection import start_event_loop

        start_event_loop()
        self.connection = libvirt.open(self.uri)
        self.vm1, self.vm2 = (Guest(self.connection.lookupByName(name)) for name in ("vm1", "vm2"))

    def control(self, *arguments):
        done = subprocess.run([GPU_SERVER, *arguments], env=self._environment, capture_output=True, text=True)
        assert done.returncode == 0, f"gpu-server {arguments[0]} failed: {done.stderr}"
        return done.stdout

    @contextmanager
    def libvirtd_stopped(self):
        self.control("sh", "pid=$(cat /run/libvirtd.pid); kill $pid; while kill -0 $pid; do sleep 0.1; done")
        try:
            yield
        finally:
            self.control("sh", "libvirtd -d </dev/null >/dev/null 2>&1")
            self.connect()

    @contextmanager
    def frozen(self, guest):
        """Stops a VM's QEMU, so that a hot-plug begun meanwhile waits inside libvirtd."""
        pid = f"$(cat /run/libvirt/qemu/{guest.domain.name()}.pid)"
        self.control("sh", f"kill -STOP {pid}")
        try:
            yield
        finally:
            self.control("sh", f"kill -CONT {pid}")

    def start_agents(self):
        for guest in (self.vm1, self.vm2):
            guest.run("/share/start-agent")
        for guest in (self.vm1, self.vm2):
            guest.run("/share/await-agent")

    def stop_agents(self):
        for guest in (self.vm1, self.vm2):
            guest.run("/share/stop-agent")

    def take_back_gpus(self):
        """Leaves both guests running and empty, whatever a test did to them."""
        import libvirt

        from gpuadmin.drivers.libvirt.driver import LibvirtDriver

        assert "Kernel panic" not in (self.state / "host.log").read_text(errors="replace"), "The rig itself crashed."
        for guest in (self.vm1, self.vm2):
            if guest.domain.state()[0] == libvirt.VIR_DOMAIN_PAUSED:
                guest.domain.resume()
            if not guest.domain.isActive():
                guest.domain.create()
            guest.await_boot()
            with closing(LibvirtDriver(self.uri, on_change=lambda: None)) as driver:
                for address in driver.vm(guest.uuid).devices:
                    take_back(driver, guest.uuid, address)


def take_back(driver, uuid, address):
    """A request that reaches the guest before it has noticed the card is lost, so ask until it leaves."""
    wait_for(lambda: address not in driver.detach(uuid, address).devices, f"{address} to leave", timeout=60)


@contextmanager
def running_rig():
    """With RIG_STATE set, the rig there is left running, and is used again by the next run."""
    if kept := os.environ.get("RIG_STATE"):
        rig = Rig(Path(kept), int(os.environ.get("RIG_PORT", 16509)))
        if not (rig.state / "host.pid").exists():
            rig.boot()
        rig.connect()
        yield rig
        return
    with tempfile.TemporaryDirectory(prefix="biocloud-rig-") as state:
        rig = Rig(Path(state), _two_free_ports())
        try:
            rig.boot()
            rig.connect()
            yield rig
        finally:
            rig.control("down")


def _fill_share(share):
    shutil.rmtree(share, ignore_errors=True)
    shutil.copytree(HERE / "share", share)
    shutil.copytree(HERE.parent.parent / "guest/gpumanager", share / "gpumanager")
    shutil.copy(pynvml.__file__, share)
    build_stand_in(share)
    # With the guests' own Python: compiling under emulation is slow, and /share is read-only.
    subprocess.run(
        ["/usr/bin/python3", "-m", "compileall", "-qf", "--invalidation-mode=unchecked-hash", share], check=True
    )


def _two_free_ports():
    for _ in range(100):
        with socket.create_server(("127.0.0.1", 0)) as first:
            port = first.getsockname()[1]
            try:
                socket.create_server(("127.0.0.1", port + 1)).close()
            except (OSError, OverflowError):
                continue
            return port
    raise AssertionError("Found no two free ports in a row.")
