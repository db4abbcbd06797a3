import pytest

from gpuadmin.drivers.libvirt.editing import Editor
from gpuadmin.drivers.libvirt.preparation import Needs, prepare
from gpuadmin.drivers.libvirt.setup import GIB, MIB, read_setup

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
