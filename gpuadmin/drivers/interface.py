"""What every driver offers. tests/drivers/test_contract.py holds them all to it."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

AGENT_PORT = "org.biocloud.gpumanager.0"


class DriverError(Exception):
    """The host refused. The message is written for an administrator."""


class HostUnreachable(DriverError):
    """The connection is gone, and with it all knowledge of the host. Connect again."""


class VmBusy(DriverError):
    """Something else is being done to the VM, perhaps our own attach from before a restart. Try again."""


class ChannelClosed(DriverError):
    """The agent's port has closed. Open it again."""


class Power(StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    STOPPED = "stopped"


@dataclass(frozen=True)
class GpuInfo:
    address: str
    model: str
    pci_id: str
    host_driver: str
    iommu_group: int | None
    memory_bytes: int | None = None


@dataclass(frozen=True)
class VmInfo:
    uuid: str
    name: str
    power: Power
    # Each PCI device of the host that the live VM holds: its address -> its PCI path in the guest.
    devices: Mapping[str, str]
    has_agent_port: bool
    # Those of `devices` that a driver of ours attached.
    ours: frozenset[str]


class Channel(Protocol):
    """A byte stream to a VM's agent."""

    def read(self, timeout: float) -> bytes:
        """What has arrived, or b"" if nothing does within `timeout` seconds."""

    def write(self, data: bytes) -> None: ...

    def close(self) -> None: ...


class Driver(Protocol):
    """A connection to one host. Calls about different VMs may run in different threads."""

    def gpus(self) -> list[GpuInfo]:
        """Every display-class PCI device, in order of address."""

    def vms(self) -> list[VmInfo]: ...

    def vm(self, uuid: str) -> VmInfo | None:
        """None if the host has no such VM."""

    def changed_vms(self) -> set[str]:
        """The VMs that may have changed since the last call. Never blocks."""

    def attach(self, uuid: str, address: str) -> VmInfo:
        """Hot-plugs a GPU, and returns the VM as it is afterwards. Safe to repeat."""

    def detach(self, uuid: str, address: str) -> VmInfo:
        """Asks the guest for a GPU, and returns the VM, which may still hold it. Safe to repeat."""

    def open_channel(self, uuid: str) -> Channel: ...

    def close(self) -> None: ...
