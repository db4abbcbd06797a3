"""Records what a host has. Each function runs under the host's lock, and says whether anything changed."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from gpuadmin.drivers.interface import GpuInfo, Power, VmInfo
from gpuadmin.locking import save_changes
from gpuadmin.models import Gpu, Host, Vm


def record_gpus(host: Host, found: Iterable[GpuInfo]) -> bool:
    known = {gpu.address: gpu for gpu in host.gpus.all()}
    changed = False
    for info in found:
        gpu = known.pop(info.address, None) or Gpu.objects.create(host=host, address=info.address)
        if gpu.pci_id != info.pci_id:
            # A new card, even if it sits in an old one's slot: no administrator has enabled it.
            changed |= save_changes(gpu, pci_id=info.pci_id, enabled=False, memory_bytes=info.memory_bytes)
        changed |= save_changes(
            gpu, present=True, model=info.model, host_driver=info.host_driver, iommu_group=info.iommu_group
        )
    for gpu in known.values():
        changed |= save_changes(gpu, present=False)
    return changed


def record_vms(host: Host, found: Mapping[str, VmInfo], now: datetime) -> bool:
    known = {str(vm.uuid): vm for vm in host.vms.all()}
    holders: dict[str, int] = {}
    changed = False
    for uuid, info in found.items():
        vm = known.pop(uuid, None) or Vm.objects.create(host=host, uuid=uuid)
        off_since = (vm.off_since or now) if info.power is Power.STOPPED else None
        changed |= save_changes(vm, name=info.name, state=info.power.value, off_since=off_since)
        holders.update(dict.fromkeys(info.devices, vm.pk))
    for vm in known.values():
        changed |= save_changes(vm, state=Vm.State.MISSING, off_since=vm.off_since or now)
    for gpu in host.gpus.all():
        changed |= save_changes(gpu, held_by_id=holders.get(gpu.address))
    return changed
