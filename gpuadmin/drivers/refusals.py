"""The refusals that every driver words alike."""

from gpuadmin.drivers.interface import DriverError


def no_such_vm(uuid: str) -> DriverError:
    return DriverError(f"The host has no VM with the UUID {uuid}.")


def no_such_gpu(address: str) -> DriverError:
    return DriverError(f"The host has no PCI device at {address}.")


def not_running(vm: str) -> DriverError:
    return DriverError(f"{vm} is not running.")


def in_another_vm(address: str, holder: str) -> DriverError:
    return DriverError(f"GPU {address} is in use by {holder}.")


def no_spare_port(vm: str) -> DriverError:
    return DriverError(f"{vm} has no spare PCIe port. Add a pcie-root-port to it, then power it off and on.")


def on_nvidia_driver(address: str) -> DriverError:
    return DriverError(
        f"GPU {address} is on the host's nvidia driver, and unbinding that can hang the host. "
        "Bind the card to vfio-pci at boot."
    )


def group_not_viable(address: str) -> DriverError:
    return DriverError(
        f"Another device in the IOMMU group of GPU {address}, such as its audio function, is on a "
        "host driver. Bind that device to vfio-pci at boot."
    )


def no_iommu() -> DriverError:
    return DriverError("The host has no IOMMU. Turn it on in the firmware and on the kernel's command line.")
