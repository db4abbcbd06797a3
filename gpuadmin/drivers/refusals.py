"""The refusals that every driver words alike."""

from gpuadmin.drivers.interface import DriverError, GpuFault, VmBusy, VmFault


def no_such_vm(uuid: str) -> DriverError:
    return DriverError(f"The host has no VM with the UUID {uuid}.")


def no_such_gpu(address: str) -> DriverError:
    return GpuFault(f"The host has no PCI device at {address}.")


def not_running(vm: str) -> DriverError:
    return VmBusy(f"{vm} is not running.")


def in_another_vm(address: str, holder: str) -> DriverError:
    return DriverError(f"GPU {address} is in use by {holder}.")


def no_spare_port(vm: str) -> DriverError:
    return VmFault(f"{vm} has no spare PCIe port. Run `manage.py prepare_vm {vm}`.")


def on_nvidia_driver(address: str) -> DriverError:
    return GpuFault(
        f"GPU {address} is on the host's nvidia driver, and unbinding that can hang the host. "
        "Bind the card to vfio-pci at boot, or on Xen to pciback."
    )


def group_not_viable(address: str) -> DriverError:
    return GpuFault(
        f"Another device in the IOMMU group of GPU {address} is on a host driver. `manage.py doctor` names it."
    )


def no_iommu() -> DriverError:
    return GpuFault("The host has no IOMMU. Turn it on in the firmware and on the kernel's command line.")


def transient(vm: str) -> DriverError:
    return VmFault(f"{vm} has no saved XML, and would be lost at power-off. Define it with `virsh define`.")
