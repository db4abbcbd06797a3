"""A short, seeded run. `scripts/bench model` makes a long one."""

import logging
import os

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.model.machine import LabMachine, tally


@pytest.mark.slow
def test_the_invariants_hold_at_every_step_and_all_converges_once_faults_stop(make_lab, caplog):
    caplog.set_level(logging.ERROR)
    wanted, first_seed = int(os.environ.get("MODEL_STEPS", 2000)), int(os.environ.get("MODEL_SEED", 0))
    options = settings(
        max_examples=4,
        stateful_step_count=60,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate, *([Phase.shrink] if "MODEL_SHRINK" in os.environ else [])],
    )
    number = first_seed
    print("Seeds:", end=" ")
    while tally["steps"] < wanted:
        print(number, end=" ", flush=True)
        run_state_machine_as_test(seed(number)(lambda: LabMachine()), settings=options)
        # The scheduler logs an error of its own, and carries on.
        assert [record.getMessage() for record in caplog.records] == []
        number += 1
    print("\n", dict(sorted(tally.items())))
    assert tally["Detach"] > 0
