"""The other rig tests believe what a guest answers."""

import re

import pytest

from tests.rig.machine import FIRST, XENBUS_CONNECTED


@pytest.mark.parametrize(
    "hypervisor", [pytest.param("kvm", marks=pytest.mark.rig), pytest.param("xen", marks=pytest.mark.xen)]
)
def test_a_complaint_is_no_answer_but_explains_a_failure(hypervisor, rig):
    assert rig.vm1.run("cat /absent || true") == ""
    assert rig.vm1.run("cat /absent; echo 7") == "7"
    with pytest.raises(AssertionError, match="No such file"):
        rig.vm1.run("cat /absent")


@pytest.mark.xen
def test_xen_guests_keep_off_the_cpu_of_dom0(rig):
    pinned = re.findall(r"^(\S+) .* (\S+) / all$", rig.control("sh", "xl vcpu-list"), re.MULTILINE)
    assert dict(pinned) == {"Domain-0": "0", "vm1": "1", "vm2": "1"}


@pytest.mark.xen
def test_an_attach_returns_to_a_test_only_once_the_xen_guest_has_scanned_its_bus(rig):
    with rig.driver() as driver:
        driver.attach(rig.vm1.uuid, FIRST)
    own_end = f"/local/domain/{rig.vm1.domain.ID()}/device/pci/0/state"
    assert rig.control("sh", f"xenstore-read {own_end}").strip() == XENBUS_CONNECTED
