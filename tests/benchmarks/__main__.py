"""Benchmarks and soaks. docs/benchmarks.md has their methods and figures."""

import argparse
import os
import sys

from tests.benchmarks import hand_over, hung_host, soak
from tests.rig import machine


def positive(text):
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError("must be a whole number from 1")
    return int(text)


parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
commands = parser.add_subparsers(dest="name", required=True)
for name, module, option, default in [
    ("hand-over", hand_over, "--blocks", 4),
    ("hung-host", hung_host, "--blocks", 4),
    ("soak", soak, "--hand-overs", 200),
]:
    command = commands.add_parser(name, help=module.__doc__)
    command.add_argument(option, dest="count", type=positive, default=default, help="default: %(default)s")
    command.set_defaults(run=module.run)
model = commands.add_parser("model", help="A long run of the model-based test, on the simulator.")
model.add_argument("--steps", type=positive, default=100_000, help="default: %(default)s")
model.add_argument("--seed", type=int, default=1000, help="the first seed; default: %(default)s")
arguments = parser.parse_args()

if arguments.name == "model":
    environment = os.environ | {"MODEL_STEPS": str(arguments.steps), "MODEL_SEED": str(arguments.seed)}
    os.execve(sys.executable, [sys.executable, "-m", "pytest", "-qs", "tests/model"], environment)
if reason := machine.what_is_missing():
    sys.exit(reason)
print("Starting the rig.", flush=True)
with machine.running_rig() as rig:
    arguments.run(rig, arguments.count)
