"""The `gpumanager` command."""

import argparse
import logging
import os
import signal
import sys
from contextlib import closing

from gpumanager import __version__
from gpumanager.agent.machine import Machine
from gpumanager.agent.port import Port
from gpumanager.agent.service import Agent

PORT_NAME = "org.biocloud.gpumanager.0"


def main() -> None:
    parser = argparse.ArgumentParser(prog="gpumanager", description="BioCloud's part inside a VM.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    agent = commands.add_parser("agent", help="report GPU use to the host, and drain GPUs when it asks")
    agent.add_argument("--port", default=f"/dev/virtio-ports/{PORT_NAME}", help="default: %(default)s")
    _run_agent(parser.parse_args().port)


def _run_agent(port_path: str) -> None:
    try:
        descriptor = os.open(port_path, os.O_RDWR | os.O_NONBLOCK | os.O_NOCTTY)
    except FileNotFoundError:
        sys.exit(f"There is no {port_path}. Ask an administrator to give this VM the virtio channel {PORT_NAME}.")
    except OSError as error:
        sys.exit(f"Cannot open {port_path}: {error.strerror}. Run one agent only, and run it as root.")
    if os.geteuid() != 0:
        sys.exit("Run the agent as root. Otherwise it would miss other users' programs, and call a busy GPU drained.")
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, lambda *_: sys.exit(0))
    with closing(Agent(Port(descriptor), Machine())) as agent:
        while True:
            agent.step()
