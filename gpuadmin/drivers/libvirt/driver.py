"""The driver interface, on top of libvirt."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import libvirt

from gpuadmin.drivers import refusals
from gpuadmin.drivers.interface import Channel, GpuInfo, VmInfo
from gpuadmin.drivers.libvirt import documents
from gpuadmin.drivers.libvirt.channel import StreamChannel
from gpuadmin.drivers.libvirt.connection import Connection
from gpuadmin.drivers.libvirt.domain import Domain


class LibvirtDriver:
    def __init__(self, uri: str, on_change: Callable[[], None]) -> None:
        self._connection = Connection(uri, on_change)
        # Each look-up is a round trip, and a hand-over would make several.
        self._domains: dict[str, Domain] = {}
        self._node_devices: dict[str, libvirt.virNodeDevice] = {}

    def gpus(self) -> list[GpuInfo]:
        found = []
        with self._connection.translating_errors():
            for device in self._connection.handle.listAllDevices(libvirt.VIR_CONNECT_LIST_NODE_DEVICES_CAP_PCI_DEV):
                with _unless_gone():
                    if gpu := documents.read_gpu(device.XMLDesc()):
                        self._node_devices[gpu.address] = device
                        found.append(gpu)
        return sorted(found, key=lambda gpu: gpu.address)

    def vms(self) -> list[VmInfo]:
        found = []
        with self._connection.translating_errors():
            handles = self._connection.handle.listAllDomains()
            self._domains = {handle.UUIDString(): Domain(self._connection, handle) for handle in handles}
            for domain in list(self._domains.values()):
                with _unless_gone():
                    found.append(domain.info())
        return found

    def vm(self, uuid: str) -> VmInfo | None:
        with self._connection.translating_errors(), _unless_gone():
            return self._domain(uuid).info()
        return None

    def changed_vms(self) -> set[str]:
        return self._connection.changed_vms()

    def attach(self, uuid: str, address: str) -> VmInfo:
        with self._connection.translating_errors():
            if self._gpu(address).host_driver == "nvidia":
                raise refusals.on_nvidia_driver(address)
            with _unless_gone():
                return self._domain(uuid).attach(address)
        raise refusals.no_such_vm(uuid)

    def detach(self, uuid: str, address: str) -> VmInfo:
        with self._connection.translating_errors(), _unless_gone():
            return self._domain(uuid).detach(address)
        raise refusals.no_such_vm(uuid)

    def open_channel(self, uuid: str) -> Channel:
        with self._connection.translating_errors():
            return StreamChannel(self._connection.handle, self._domain(uuid).handle)

    def close(self) -> None:
        # Each handle keeps the connection open for as long as it lives.
        self._domains = {}
        self._node_devices = {}
        self._connection.close()

    def _domain(self, uuid: str) -> Domain:
        return self._domains.get(uuid) or Domain(self._connection, self._connection.handle.lookupByUUIDString(uuid))

    def _gpu(self, address: str) -> GpuInfo:
        with _unless_gone():
            device = self._node_devices.get(address) or self._connection.handle.nodeDeviceLookupByName(
                documents.node_device_name(address)
            )
            if gpu := documents.read_gpu(device.XMLDesc()):
                return gpu
        raise refusals.no_such_gpu(address)


@contextmanager
def _unless_gone() -> Iterator[None]:
    """Leaves the block if its VM or device does not exist; either can vanish between two calls."""
    try:
        yield
    except libvirt.libvirtError as error:
        if error.get_error_code() not in (libvirt.VIR_ERR_NO_DOMAIN, libvirt.VIR_ERR_NO_NODE_DEVICE):
            raise
