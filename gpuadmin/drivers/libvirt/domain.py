"""One VM: what its live XML says, and hot-plugging."""

import re
from collections.abc import Callable

import libvirt

from gpuadmin.drivers import refusals
from gpuadmin.drivers.interface import DriverError, Power, VmBusy, VmInfo
from gpuadmin.drivers.libvirt import documents
from gpuadmin.drivers.libvirt.connection import Connection

# With native PCIe hot-plug, a repeat fails like this while the first request is under way.
UNPLUG_UNDER_WAY = ("already in the process of unplug", "power indicator blinking")


class Domain:
    def __init__(self, connection: Connection, handle: libvirt.virDomain) -> None:
        self._connection = connection
        self.handle = handle

    def info(self) -> VmInfo:
        # A suspended or crashed guest holds its devices and cannot answer, just as a paused one.
        paused = self.handle.state()[0] not in (libvirt.VIR_DOMAIN_RUNNING, libvirt.VIR_DOMAIN_BLOCKED)
        return documents.read_vm(self.handle.XMLDesc(), paused=paused)

    def attach(self, address: str) -> VmInfo:
        try:
            self._plug(self.handle.attachDeviceFlags, address)
        except libvirt.libvirtError as error:
            vm = self.info()
            if address in vm.devices:
                return vm
            if error.get_error_code() == libvirt.VIR_ERR_OPERATION_TIMEOUT:
                raise VmBusy(f"{vm.name} is busy: {error}") from error
            raise _explain_refusal(str(error), vm, address) from error
        vm = self.info()
        if address not in vm.devices:
            raise DriverError(f"libvirt accepted GPU {address}, but {vm.name} does not have it.")
        return vm

    def detach(self, address: str) -> VmInfo:
        try:
            self._plug(self.handle.detachDeviceFlags, address)
        except libvirt.libvirtError as error:
            vm = self.info()
            if address in vm.devices and not any(text in str(error) for text in UNPLUG_UNDER_WAY):
                raise
            return vm
        # libvirt also reports success when the guest ignored the request. Only the live XML knows.
        return self.info()

    def _plug(self, call: Callable[[str, int], int], address: str) -> None:
        with self._connection.muting(self.handle.UUIDString()):
            # Live only: a GPU in the saved XML would be taken back at the VM's next boot.
            call(documents.hostdev_xml(address), libvirt.VIR_DOMAIN_AFFECT_LIVE)


def _explain_refusal(message: str, vm: VmInfo, address: str) -> DriverError:
    """libvirt gives most of these the same error code, so only the text tells them apart."""
    if vm.power is Power.STOPPED:
        return refusals.not_running(vm.name)
    if holder := re.search(r"in use by driver \w+, domain (.+)", message):
        return refusals.in_another_vm(address, holder[1])
    if "No more available PCI slots" in message:
        return refusals.no_spare_port(vm.name)
    if "is not viable" in message:
        return refusals.group_not_viable(address)
    if "support passthrough of host PCI devices" in message:
        return refusals.no_iommu()
    return DriverError(f"libvirt refused to attach GPU {address} to {vm.name}: {message}")
