"""Reads from a VM's XML whether it has room for a large card. docs/preparing.md explains each setting."""

import re
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from defusedxml.ElementTree import fromstring

from gpuadmin.drivers.interface import AGENT_PORT
from gpuadmin.drivers.libvirt import documents

QEMU_NAMESPACE = "http://libvirt.org/schemas/domain/qemu/1.0"
OVMF_APERTURE = "name=opt/ovmf/X-PciMmio64Mb,string="
KIB, MIB, GIB = 1024, 1024**2, 1024**3
# QEMU's defaults.
Q35_HOLE, I440FX_HOLE = 32 * GIB, 2 * GIB
QEMU_DEFAULT_ADDRESS_BITS = 40


@dataclass(frozen=True)
class Port:
    # Prefetchable 64-bit address space that the firmware sets aside for it; 0 if that is left to the firmware.
    window_bytes: int


@dataclass(frozen=True)
class Setup:
    machine: str
    has_agent_port: bool
    has_root_ports: bool
    # The empty ones, and those that hold our GPUs.
    ports: list[Port]
    hole_bytes: int
    # None unless it boots with UEFI.
    ovmf_aperture_bytes: int | None
    # None if it has as many as the host.
    address_bits: int | None
    memory_bytes: int
    hard_limit_bytes: int | None

    @property
    def has_native_hot_plug(self) -> bool:
        """Its unplug takes about 6 seconds, where ACPI's takes a tenth of one."""
        version = re.fullmatch(r"pc-q35-(\d+)\.(\d+)", self.machine)
        return version is not None and (int(version[1]), int(version[2])) < (6, 1)


def read_setup(domain_xml: str) -> Setup:
    domain = fromstring(domain_xml)
    for hostdev in domain.findall("devices/hostdev"):
        if documents.alias_of(hostdev).startswith("ua-biocloud-"):
            domain.find("devices").remove(hostdev)
    machine = domain.find("os/type")
    hard_limit = domain.findtext("memtune/hard_limit")
    is_q35 = domain.find("devices/controller[@model='pcie-root']") is not None
    # libvirt always writes these sizes in KiB.
    return Setup(
        machine="" if machine is None else machine.get("machine", ""),
        has_agent_port=domain.find(f"devices/channel/target[@name='{AGENT_PORT}']") is not None,
        has_root_ports=is_q35,
        ports=[Port(_window_of(port, domain)) for port in documents.empty_ports(domain)],
        hole_bytes=int(domain.findtext("devices/controller/pcihole64") or 0) * KIB
        or (Q35_HOLE if is_q35 else I440FX_HOLE),
        ovmf_aperture_bytes=_ovmf_aperture(domain),
        address_bits=_address_bits(domain),
        memory_bytes=int(domain.findtext("memory") or 0) * KIB,
        hard_limit_bytes=int(hard_limit) * KIB if hard_limit else None,
    )


def _window_of(port: Element, domain: Element) -> int:
    for device in domain.iterfind("q:override/q:device", {"q": QEMU_NAMESPACE}):
        window = device.find("q:frontend/q:property[@name='pref64-reserve']", {"q": QEMU_NAMESPACE})
        if (
            window is not None
            and device.get("alias") == documents.alias_of(port)
            and window.get("value", "").isdecimal()
        ):
            return int(window.attrib["value"])
    return 0


def _ovmf_aperture(domain: Element) -> int | None:
    if domain.find("os[@firmware='efi']") is None and domain.find("os/loader[@type='pflash']") is None:
        return None
    for argument in domain.iterfind("q:commandline/q:arg", {"q": QEMU_NAMESPACE}):
        if match := re.search(r"opt/ovmf/X-PciMmio64Mb,string=(\d+)", argument.get("value", "")):
            return int(match[1]) * MIB
    return 0


def _address_bits(domain: Element) -> int | None:
    setting = domain.find("cpu/maxphysaddr")
    if setting is not None:
        return int(setting.attrib["bits"]) if "bits" in setting.attrib else None
    return None if domain.find("cpu[@mode='host-passthrough']") is not None else QEMU_DEFAULT_ADDRESS_BITS
