"""The same small host twice: simulated, and on the rig.

Each has three GPUs, two running VMs, and a stopped one, `small`, with room for one card.
"""

import re
from contextlib import contextmanager

from gpuadmin.drivers.interface import Power
from gpuadmin.drivers.simulated.host import SimulatedHost
from tests.rig.machine import HERE


class SimulatedBench:
    uri = "sim://contract?gpus=3&vms=3&plug_ms=0"

    def __init__(self, directory):
        self._host = SimulatedHost(self.uri, directory)
        with self._host.edit() as state:
            small = state.vm_named("vm3")
            small.name, small.power, small.ports = "small", Power.STOPPED, 1

    def start(self, name):
        self._set_power(name, Power.RUNNING)

    def pause(self, name):
        self._set_power(name, Power.PAUSED)

    def resume(self, name):
        self._set_power(name, Power.RUNNING)

    def power_off(self, name):
        self._set_power(name, Power.STOPPED)

    def start_agents(self):
        """Simulated VMs always have one."""

    @contextmanager
    def third_gpu_sharing_a_group(self):
        with self._host.edit() as state:
            state.gpus["0000:03:00.0"].group_is_viable = False
        yield

    @contextmanager
    def outage(self):
        with self._host.edit() as state:
            state.reachable = False
        yield
        with self._host.edit() as state:
            state.reachable = True

    def _set_power(self, name, power):
        with self._host.edit() as state:
            state.vm_named(name).set_power(power)


class RigBench:
    def __init__(self, rig):
        self._rig = rig
        self.uri = rig.uri
        xml = (HERE / "server/guest.xml").read_text().replace("@NAME@", "small")
        # With no port listed, libvirt adds those that the devices need, and one spare.
        rig.connection.defineXML(re.sub(r"<controller type='pci'.*", "", xml))

    def close(self):
        small = self._domain("small")
        if small.isActive():
            small.destroy()
        small.undefine()

    def start(self, name):
        self._domain(name).create()

    def pause(self, name):
        self._domain(name).suspend()

    def resume(self, name):
        self._domain(name).resume()

    def power_off(self, name):
        self._domain(name).destroy()

    def start_agents(self):
        self._rig.start_agents()

    @contextmanager
    def third_gpu_sharing_a_group(self):
        """Puts the card's audio function on a driver of the host."""
        audio = "/sys/bus/pci/devices/0000:03:00.1"
        driver = "/sys/bus/pci/drivers/uio_pci_generic"
        self._rig.control("sh", f"modprobe uio_pci_generic; echo uio_pci_generic >{audio}/driver_override")
        self._rig.control("sh", f"echo 0000:03:00.1 >{driver}/bind")
        try:
            yield
        finally:
            self._rig.control("sh", f"echo 0000:03:00.1 >{driver}/unbind; echo >{audio}/driver_override")

    @contextmanager
    def outage(self):
        with self._rig.libvirtd_stopped():
            yield

    def _domain(self, name):
        return self._rig.connection.lookupByName(name)
