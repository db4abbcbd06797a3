"""The driver interface, on top of a simulated host."""

from gpuadmin.drivers import refusals
from gpuadmin.drivers.clock import Clock
from gpuadmin.drivers.interface import Channel, DriverError, GpuInfo, HostUnreachable, Power, VmInfo
from gpuadmin.drivers.simulated.agent import SimulatedAgent
from gpuadmin.drivers.simulated.host import CATALOGUE, HostState, SimulatedHost, SimulatedVm


class SimulatedDriver:
    def __init__(self, host: SimulatedHost, clock: Clock) -> None:
        self._host = host
        self._clock = clock
        self._last_seen = self._state().vms

    def gpus(self) -> list[GpuInfo]:
        found = []
        for address, gpu in sorted(self._state().gpus.items()):
            pci_id, memory = CATALOGUE[gpu.model]
            found.append(GpuInfo(address, f"NVIDIA {gpu.model}", pci_id, gpu.host_driver, gpu.iommu_group, memory))
        return found

    def vms(self) -> list[VmInfo]:
        return [_describe(uuid, vm) for uuid, vm in self._state().vms.items()]

    def vm(self, uuid: str) -> VmInfo | None:
        vm = self._state().vms.get(uuid)
        return None if vm is None else _describe(uuid, vm)

    def changed_vms(self) -> set[str]:
        before, after = self._last_seen, self._state().vms
        self._last_seen = after
        return {uuid for uuid in before.keys() | after.keys() if before.get(uuid) != after.get(uuid)}

    def attach(self, uuid: str, address: str) -> VmInfo:
        self._take_plug_time()
        with self._host.edit() as state:
            vm = _find_vm(state, uuid)
            if address not in vm.devices:
                _check_attachable(state, vm, address)
                vm.devices[address] = min(set(range(vm.ports)) - set(vm.devices.values()))
                vm.plugged_by_driver.add(address)
        return _describe(uuid, vm)

    def detach(self, uuid: str, address: str) -> VmInfo:
        self._take_plug_time()
        with self._host.edit() as state:
            vm = _find_vm(state, uuid)
            if address in vm.devices and not vm.ignores_unplug:
                vm.pending_unplugs.add(address)
        return _describe(uuid, vm)

    def open_channel(self, uuid: str) -> Channel:
        vm = _find_vm(self._state(), uuid)
        if vm.power is Power.STOPPED:
            raise refusals.not_running(vm.name)
        if not vm.has_agent_port:
            raise DriverError(f"{vm.name} has no port for the agent.")
        return SimulatedAgent(self._host, uuid, self._clock)

    def close(self) -> None:
        """A file needs no goodbye."""

    def _state(self) -> HostState:
        state = self._host.read()
        if not state.reachable:
            raise HostUnreachable("The simulated host is switched off.")
        return state

    def _take_plug_time(self) -> None:
        self._clock.sleep(self._host.layout.plug_ms / 1000)
        self._state()


def _describe(uuid: str, vm: SimulatedVm) -> VmInfo:
    return VmInfo(uuid, vm.name, vm.power, vm.guest_paths(), vm.has_agent_port, frozenset(vm.plugged_by_driver))


def _find_vm(state: HostState, uuid: str) -> SimulatedVm:
    if uuid not in state.vms:
        raise refusals.no_such_vm(uuid)
    return state.vms[uuid]


def _check_attachable(state: HostState, vm: SimulatedVm, address: str) -> None:
    gpu = state.gpus.get(address)
    if gpu is None:
        raise refusals.no_such_gpu(address)
    if gpu.host_driver == "nvidia":
        raise refusals.on_nvidia_driver(address)
    if vm.power is Power.STOPPED:
        raise refusals.not_running(vm.name)
    if gpu.iommu_group is None:
        raise refusals.no_iommu()
    for other in state.vms.values():
        if address in other.devices:
            raise refusals.in_another_vm(address, other.name)
    if len(vm.devices) >= vm.ports:
        raise refusals.no_spare_port(vm.name)
    if not gpu.group_is_viable:
        raise refusals.group_not_viable(address)
