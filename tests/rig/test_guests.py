"""The other rig tests believe what a guest answers."""

import pytest


@pytest.mark.parametrize(
    "hypervisor", [pytest.param("kvm", marks=pytest.mark.rig), pytest.param("xen", marks=pytest.mark.xen)]
)
def test_a_complaint_is_no_answer_but_explains_a_failure(hypervisor, rig):
    assert rig.vm1.run("cat /absent || true") == ""
    assert rig.vm1.run("cat /absent; echo 7") == "7"
    with pytest.raises(AssertionError, match="No such file"):
        rig.vm1.run("cat /absent")
