import pytest

from tests.support.hung_hosts import add_simulated_host
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def test_a_host_that_hangs_on_every_call_does_not_stop_a_hand_over_on_another(live):
    set_hanging = add_simulated_host(live)
    set_hanging(True)
    alices, bobs = live.alice.reserve(live.vms["alice"]), live.bob.reserve(live.vms["bob"])
    live.alice.release(live.alice.await_state(alices, "active"))
    live.bob.await_state(live.bob.release(live.bob.await_state(bobs, "active")), "finished")

    def state_is(state):
        return [host["state"] for host in live.admin.list("hosts/") if host["name"] == "hangs"] == [state]

    wait_for(lambda: state_is("unreachable"), "the hung host to be given up on", timeout=120, pause=1)
    set_hanging(False)
    wait_for(lambda: state_is("reachable"), "it to be trusted again")
    assert live.server.manage("remove_host", "hangs").returncode == 0
