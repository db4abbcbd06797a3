"""From a release until an API client sees the next reservation active, on a simulated host that plugs at once."""

import statistics
import tempfile
import time
from pathlib import Path

from tests.benchmarks.hand_over import summary
from tests.support.portal import portal_on

HAND_OVERS = 100
POLL_SECONDS = 0.01
REST_SECONDS = 0.2


def run():
    with (
        tempfile.TemporaryDirectory() as directory,
        portal_on("sim://lab?gpus=1&vms=2&plug_ms=0", Path(directory), keep_alive=True) as lab,
    ):
        lab.admin.await_agents()
        holder, waiter = (lab.alice, lab.vms["alice"]), (lab.bob, lab.vms["bob"])
        held = lab.alice.await_state(lab.alice.reserve(holder[1]), "active")
        seconds = []
        for _ in range(HAND_OVERS):
            queued = waiter[0].reserve(waiter[1])
            time.sleep(REST_SECONDS)
            began = time.perf_counter()
            holder[0].release(held)
            held = waiter[0].await_state(queued, "active", pause=POLL_SECONDS)
            seconds.append(time.perf_counter() - began)
            holder, waiter = waiter, holder
    p95 = 1000 * statistics.quantiles(seconds, n=20)[-1]
    print(f"{HAND_OVERS} hand-overs: median {summary(seconds)}, 95th percentile {p95:.0f} ms")
