import time

import pytest

from tests.support.hung_hosts import add_simulated_host
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def test_a_hung_host_stops_no_hand_over_on_another_and_a_lost_call_is_got_past(live):
    set_hanging, set_losing = add_simulated_host(live), add_simulated_host(live, "loses_calls")
    set_losing(True)
    # Its worker calls it every 2 s.
    time.sleep(5)
    set_losing(False)
    set_hanging(True)
    alices, bobs = live.alice.reserve(live.vms["alice"]), live.bob.reserve(live.vms["bob"])
    live.alice.release(live.alice.await_state(alices, "active"))
    live.bob.await_state(live.bob.release(live.bob.await_state(bobs, "active")), "finished")

    def state_is(name, state):
        return [host["state"] for host in live.admin.list("hosts/") if host["name"] == name] == [state]

    wait_for(lambda: state_is("hangs", "unreachable"), "the hung host to be given up on", pause=1)
    assert "loses_calls (simulated) is unreachable" in live.server.output()
    set_hanging(False)
    for name in ("hangs", "loses_calls"):
        wait_for(lambda name=name: state_is(name, "reachable"), f"{name} to be trusted again")
        assert live.server.manage("remove_host", name).returncode == 0
