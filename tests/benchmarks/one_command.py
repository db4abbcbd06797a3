"""The whole of `biocloud run -- true`, from its start to its exit, on a simulated host that plugs at once."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.hand_over import summary
from tests.support.portal import portal_on
from tests.support.server import ROOT

RUNS = 30


def run():
    with (
        tempfile.TemporaryDirectory() as directory,
        portal_on("sim://lab?gpus=1&vms=2&plug_ms=0", Path(directory)) as lab,
    ):
        lab.admin.await_agents()
        signed_in = {
            "BIOCLOUD_URL": lab.server.url,
            "BIOCLOUD_TOKEN": lab.alice.token,
            "PYTHONPATH": str(ROOT / "guest"),
        }
        commands = {
            "biocloud run -- true": ["-m", "gpumanager.command", "run", "--", "true"],
            "Python alone": ["-c", ""],
        }
        seconds = {name: [] for name in commands}
        for _ in range(RUNS):
            lab.admin.await_gpu(None, "free")
            for name, arguments in commands.items():
                time.sleep(0.2)
                began = time.perf_counter()
                subprocess.run(
                    [sys.executable, *arguments], env=os.environ | signed_in, check=True, capture_output=True
                )
                seconds[name].append(time.perf_counter() - began)
    for name, timings in seconds.items():
        print(f"{name}, {RUNS} times: {summary(timings)}")
