"""Hand-overs on the rig while two other hosts hang on every call, as a ratio to those while none does."""

import statistics

from tests.benchmarks.hand_over import Arrivals, summary, time_bare_libvirt, time_portal
from tests.support.hung_hosts import add_simulated_host, deaf_libvirtd


def run(rig, blocks):
    arrivals = Arrivals(rig)
    rig.stop_agents()
    time_bare_libvirt(rig, arrivals)
    alone, beside_hung = [], []
    with deaf_libvirtd() as add_deaf_host:

        def add_hung_hosts(portal):
            add_simulated_host(portal)(True)
            add_deaf_host(portal)

        for _ in range(blocks):
            for seconds, prepare in ((alone, None), (beside_hung, add_hung_hosts)):
                seconds += [timing.until_the_caller_knows for timing in time_portal(rig, arrivals, False, prepare)]
    ratio = statistics.median(beside_hung) / statistics.median(alone)
    print(f"{len(alone)} hand-overs each: alone {summary(alone)}, beside hung hosts {summary(beside_hung)}")
    print(f"Ratio {ratio:.2f}")
