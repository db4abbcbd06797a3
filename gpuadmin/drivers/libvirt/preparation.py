"""Rewrites a VM's saved XML so that it can take large cards. It only ever adds room, so it is safe to repeat."""

from collections.abc import Set
from dataclasses import dataclass
from xml.dom.minidom import Element

from defusedxml.ElementTree import fromstring

from gpuadmin.drivers.interface import AGENT_PORT
from gpuadmin.drivers.libvirt import documents
from gpuadmin.drivers.libvirt.editing import Editor
from gpuadmin.drivers.libvirt.setup import GIB, KIB, MIB, OVMF_APERTURE, QEMU_NAMESPACE, Setup, read_setup

# For a card's small BARs. An A100 has one of 16 MiB, where OVMF's default is 2 MiB.
SMALL_WINDOW = 64 * MIB
OVMF_DEFAULT_APERTURE = 32 * GIB


@dataclass(frozen=True)
class Needs:
    ports: int
    largest_bar_bytes: int
    # Devices that belong to the lab's pool, and so in no VM's saved XML.
    pool: Set[str]

    @property
    def window_bytes(self) -> int:
        """A card has a second, small prefetchable BAR, and firmware rounds the sum up to a power of two."""
        return 2 * _power_of_two(self.largest_bar_bytes)

    @property
    def hole_bytes(self) -> int:
        """One window more than the ports need: for alignment, and for the VM's other devices."""
        return _power_of_two((self.ports + 1) * self.window_bytes)

    def address_bits(self, setup: Setup) -> int:
        # The hole begins above the memory, aligned to its own size.
        return (2 * max(self.hole_bytes, _power_of_two(setup.memory_bytes + 4 * GIB)) - 1).bit_length()

    def fitting_ports(self, setup: Setup) -> int:
        return sum(port.window_bytes >= self.window_bytes for port in setup.ports)

    def shortfalls(self, setup: Setup) -> list[str]:
        """The settings other than ports that are too small for these cards."""
        found = []
        if setup.hole_bytes < self.hole_bytes:
            found.append("pcihole64")
        aperture = setup.ovmf_aperture_bytes
        if aperture is not None and (aperture or OVMF_DEFAULT_APERTURE) < self.hole_bytes:
            found.append("OVMF's aperture")
        if setup.address_bits is not None and setup.address_bits < self.address_bits(setup):
            found.append("the CPU's address bits")
        return found


def prepare(saved_xml: str, needs: Needs) -> str:
    editor = Editor(saved_xml)
    devices = editor.child(editor.root, "devices")
    remove_pool_devices(editor, devices, needs.pool)
    setup = read_setup(editor.xml())
    if not setup.has_agent_port:
        _add_channel(editor, devices, setup)
    if setup.has_root_ports:
        _provide_ports(editor, devices, needs)
    shortfalls = needs.shortfalls(setup)
    if "pcihole64" in shortfalls:
        hole = editor.child(editor.child(devices, "controller", type="pci", index="0"), "pcihole64")
        editor.set_text(hole, str(needs.hole_bytes // KIB), unit="KiB")
    if "OVMF's aperture" in shortfalls:
        _widen_ovmf_aperture(editor, needs.hole_bytes)
    if "the CPU's address bits" in shortfalls:
        bits = editor.child(editor.child(editor.root, "cpu"), "maxphysaddr")
        editor.set(bits, mode="emulate", bits=str(needs.address_bits(setup)))
    return editor.xml()


def remove_pool_devices(editor: Editor, devices: Element, pool: Set[str]) -> None:
    for hostdev in editor.children(devices, "hostdev"):
        if pool & set(documents.listed_devices(f"<domain><devices>{hostdev.toxml()}</devices></domain>")):
            editor.remove(hostdev)


def _add_channel(editor: Editor, devices: Element, setup: Setup) -> None:
    if setup.has_root_ports and not editor.children(devices, "controller", type="virtio-serial"):
        # Left to libvirt, the channel's controller would settle in a port that was meant for a GPU.
        port = _add_port(editor, devices).getAttribute("index")
        controller = editor.add(devices, "controller", type="virtio-serial", index="0")
        editor.add(
            controller, "address", type="pci", domain="0x0000", bus=f"{int(port):#04x}", slot="0x00", function="0x0"
        )
    editor.add(editor.add(devices, "channel", type="unix"), "target", type="virtio", name=AGENT_PORT)


def _provide_ports(editor: Editor, devices: Element, needs: Needs) -> None:
    """New ports, so that nothing moves which the guest already knows by its address."""
    empty = documents.empty_ports(fromstring(editor.xml()))
    aliases = [documents.alias_of(port) for port in empty if documents.is_prepared(port)]
    while len(aliases) < needs.ports:
        port = _add_port(editor, devices)
        aliases.append(documents.PORT_ALIAS + port.getAttribute("index"))
        editor.add(port, "alias", name=aliases[-1])
    for alias in aliases[: needs.ports]:
        device = editor.child(_qemu_section(editor, "qemu:override"), "qemu:device", alias=alias)
        for name, size in (("mem-reserve", SMALL_WINDOW), ("pref64-reserve", needs.window_bytes)):
            setting = editor.child(editor.child(device, "qemu:frontend"), "qemu:property", name=name)
            editor.set(setting, type="unsigned", value=str(max(size, int(setting.getAttribute("value") or 0))))


def _add_port(editor: Editor, devices: Element) -> Element:
    buses = editor.children(devices, "controller", type="pci")
    index = 1 + max(int(bus.getAttribute("index")) for bus in buses)
    return editor.add(devices, "controller", type="pci", index=str(index), model="pcie-root-port")


def _widen_ovmf_aperture(editor: Editor, size: int) -> None:
    """On the command line, because libvirt's own <sysinfo type='fwcfg'> refuses names under opt/ovmf."""
    commandline = _qemu_section(editor, "qemu:commandline")
    for argument in editor.children(commandline, "qemu:arg"):
        if "opt/ovmf/X-PciMmio64Mb" in argument.getAttribute("value"):
            editor.set(argument, value=f"{OVMF_APERTURE}{size // MIB}")
            return
    editor.add(commandline, "qemu:arg", value="-fw_cfg")
    editor.add(commandline, "qemu:arg", value=f"{OVMF_APERTURE}{size // MIB}")


def _qemu_section(editor: Editor, name: str) -> Element:
    editor.root.setAttribute("xmlns:qemu", QEMU_NAMESPACE)
    return editor.child(editor.root, name)


def _power_of_two(size: int) -> int:
    return 1 << max(0, size - 1).bit_length()
