import pytest

from tests.support.hung_hosts import add_simulated_host

pytestmark = pytest.mark.slow


def test_a_host_that_hangs_on_every_call_does_not_stop_a_hand_over_on_another(live):
    set_hanging = add_simulated_host(live)
    set_hanging(True)
    alices, bobs = live.alice.reserve(live.vms["alice"]), live.bob.reserve(live.vms["bob"])
    live.alice.release(live.alice.await_state(alices, "active"))
    live.bob.await_state(live.bob.release(live.bob.await_state(bobs, "active")), "finished")
    set_hanging(False)
    assert live.server.manage("remove_host", "hangs").returncode == 0
