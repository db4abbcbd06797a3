import pytest

from gpuadmin.drivers.libvirt.editing import Editor
from gpuadmin.drivers.libvirt.preparation import Needs, prepare
from gpuadmin.drivers.libvirt.setup import GIB, MIB, read_setup
from gpuadmin.drivers.libvirt.xen import preparation as xen

DOMAIN = """<domain type='kvm'>
  <name>vm</name>
  <!-- A note. -->
  <metadata><os:info xmlns:os="http://os.example/1.0"><os:id name="debian"/></os:info></metadata>
  <memory unit='KiB'>8388608</memory>
  <devices>
    <controller type='pci' index='0' model='{root}'/>
  </devices>
</domain>
"""


@pytest.mark.parametrize(("root", "ports"), [("pcie-root", 2), ("pci-root", 0)], ids=["q35", "i440fx"])
def test_it_adds_what_is_lacking_and_keeps_the_rest(root, ports):
    needs = Needs(2, 128 * GIB, set())
    prepared = prepare(DOMAIN.format(root=root), needs)
    setup = read_setup(prepared)
    assert (setup.has_agent_port, needs.fitting_ports(setup), needs.shortfalls(setup)) == (True, ports, [])
    assert (setup.hole_bytes, setup.address_bits) == (1024 * GIB, 41)
    assert '<!-- A note. -->\n  <metadata><os:info xmlns:os="http://os.example/1.0"><os:id name="debian"/>' in prepared


def test_a_smaller_need_takes_nothing_away():
    small = Needs(1, 256 * MIB, set())
    assert "pcihole64" not in prepare(DOMAIN.format(root="pcie-root"), small)
    roomy = prepare(DOMAIN.format(root="pcie-root"), Needs(2, 128 * GIB, set()))
    assert prepare(roomy, small) == Editor(roomy).xml()


def test_a_fully_virtual_xen_guest_gets_all_its_memory_and_a_serial_port_that_libvirt_can_open():
    guest = """<domain type='xen'><memory>2048</memory><currentMemory>1024</currentMemory><os><type>hvm</type></os>
      <devices><serial type='file'><source path='/var/log/vm'/></serial></devices></domain>"""
    assert len(list(xen.lacks(guest, wants_agent=True))) == 3
    prepared = xen.prepare(guest, set())
    assert ("<currentMemory>2048<" in prepared, '<serial type="pty"' in prepared) == (True, True)
    assert ("e820_host" in prepared, list(xen.lacks(prepared, wants_agent=False))) == (False, [])
