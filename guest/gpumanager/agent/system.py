"""What the agent does to the guest around a hot-plug. All but `warn_terminals` can block: call them in a Child."""

from __future__ import annotations

import logging
import os
import shutil
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gpumanager.agent.machine import Card, Machine, names_in

# Each keeps every card open, and lists cards only as it starts. In the order that they start in.
SERVICES = ["nvidia-persistenced", "nvidia-dcgm", "dcgm", "nvidia-dcgm-exporter", "dcgm-exporter"]
# Their processes' names, which the kernel cuts to 15 characters.
SERVICE_PROCESSES = {"nvidia-persiste", "nv-hostengine", "dcgm-exporter"}

logger = logging.getLogger(__name__)


def stop_services() -> None:
    for service in reversed(SERVICES):
        if _run("systemctl", "is-active", "--quiet", service):
            logger.info("Stopping %s", service)
            _run("systemctl", "stop", service)


def restart_services() -> None:
    for service in SERVICES:
        if _run("systemctl", "is-enabled", "--quiet", service):
            _run("systemctl", "restart", service)


def load_nvidia_driver() -> None:
    """It refuses to load while there is no card, and so will not have loaded at boot."""
    _run("modprobe", "nvidia")


def lacks_nvidia_driver() -> bool:
    """As after a kernel upgrade that did not rebuild it."""
    return shutil.which("modprobe") is not None and not _run("modprobe", "--dry-run", "nvidia")


def unload_nvidia_drm() -> None:
    _run("modprobe", "--remove", "nvidia_drm")


def unbind(card: Card) -> None:
    if card.driver:
        (card.directory / "driver/unbind").write_text(card.bus_id)


def hooks_for(event: str, machine: Machine) -> list[Path]:
    paths = (machine.hooks / event / name for name in sorted(names_in(machine.hooks / event)))
    return [path for path in paths if path.is_file() and os.access(path, os.X_OK)]


def run_hooks(hooks: Iterable[Path], cards: Iterable[Card]) -> None:
    """One that fails is logged, and stops neither the others nor the hand-over."""
    environment = {**os.environ, "GPUMANAGER_BUS_IDS": " ".join(sorted(card.bus_id for card in cards))}
    for hook in hooks:
        try:
            subprocess.run([hook], stdin=subprocess.DEVNULL, env=environment, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            logger.warning("The hook %s failed: %s", hook, error)


def warn_terminals(machine: Machine, message: str) -> None:
    terminals = [machine.dev / "pts" / name for name in names_in(machine.dev / "pts") if name.isdecimal()]
    for terminal in [*terminals, machine.dev / "tty0"]:
        # Never blocking: a terminal whose output is paused must not hold up the drain.
        with suppress(OSError):
            descriptor = os.open(terminal, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY)
            try:
                os.write(descriptor, f"\r\n\aBioCloud: {message}\r\n".encode())
            finally:
                os.close(descriptor)


def _run(*command: str) -> bool:
    """False too if this guest has no such program."""
    if shutil.which(command[0]) is None:
        return False
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0
