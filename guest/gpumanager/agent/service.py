"""The agent's loop and its verbs. docs/agent.md describes the protocol."""

from __future__ import annotations

import logging
import math
import select
import time
from typing import Callable

from gpumanager import __version__
from gpumanager.agent.drain import Drain
from gpumanager.agent.machine import Machine
from gpumanager.agent.port import VERSION, HostGone, Message, Port
from gpumanager.agent.sampler import Sampler

HELLO_SECONDS = 5
# A port with no host reports a hang-up at once, so waiting for a host has to be done by looking.
NO_HOST_SECONDS = 0.25

logger = logging.getLogger(__name__)


class BadRequest(Exception):
    pass


class Agent:
    def __init__(self, port: Port, machine: Machine) -> None:
        self._port = port
        self._machine = machine
        self._sampler = Sampler(machine)
        self._drain = Drain(machine)
        self._verbs: dict[str, Callable[[Message], Message]] = {"drain": self._on_drain, "watch": self._on_watch}
        self._hello_due = -math.inf
        self._interval = 0.0
        # PCI path -> bus id.
        self._watched: dict[str, str] = {}
        # Bus id -> the processes that NVML last listed on it.
        self._computing: dict[str, set[int]] = {}

    def step(self) -> None:
        """Waits for the next thing to do, and does it."""
        try:
            self._exchange()
        except HostGone:
            # With no host to ask for a drain, the sampler would block an unplug made by hand.
            self._watch({})
            self._port.discard_buffers()
            self._hello_due = -math.inf
            time.sleep(NO_HOST_SECONDS)

    def close(self) -> None:
        self._sampler.stop()

    def _exchange(self) -> None:
        poller = select.poll()
        poller.register(self._port.descriptor, select.POLLIN | (select.POLLOUT if self._port.has_unsent else 0))
        if self._sampler.pipe is not None:
            poller.register(self._sampler.pipe, select.POLLIN)
        ready = dict(poller.poll(1000 * max(0, self._hello_due - time.monotonic())))
        if self._sampler.pipe in ready:
            self._forward_samples()
        if self._port.descriptor in ready:
            for request in self._port.receive():
                self._answer(request)
            self._port.flush()
        if time.monotonic() >= self._hello_due:
            self._say_hello()

    def _say_hello(self) -> None:
        self._hello_due = time.monotonic() + HELLO_SECONDS
        # Forgets a card that has left behind our back, and replaces a sampler that has crashed.
        self._watch(self._visible(list(self._watched)))
        self._port.send(
            {"event": "hello", "agent": __version__, "verbs": sorted(self._verbs), "watching": sorted(self._watched)}
        )

    def _forward_samples(self) -> None:
        for readings in self._sampler.read():
            for reading in readings:
                self._computing[self._watched[reading["path"]]] = {process["pid"] for process in reading["processes"]}
            if readings:
                self._port.send({"event": "sample", "gpus": readings})

    def _answer(self, request: Message) -> None:
        request_id, verb = request.get("id"), request.get("verb")
        if not isinstance(request_id, str):
            return
        try:
            if request.get("v") != VERSION:
                raise BadRequest(f"This agent speaks version {VERSION} of the protocol.")
            if not isinstance(verb, str) or verb not in self._verbs:
                raise BadRequest(f"This agent knows only the verbs {', '.join(sorted(self._verbs))}.")
            reply: Message = {"result": self._verbs[verb](request)}
        except BadRequest as error:
            reply = {"error": str(error)}
        except OSError as error:
            logger.exception("Cannot carry out %s", verb)
            reply = {"error": str(error)}
        self._port.send({"id": request_id, **reply})

    def _on_watch(self, request: Message) -> Message:
        paths, interval = _paths(request), _seconds(request, "interval", least=0.1)
        if interval != self._interval:
            self._interval = interval
            self._sampler.stop()
        self._watch(self._visible(paths))
        return {"present": sorted(self._watched)}

    def _on_drain(self, request: Message) -> Message:
        leaving = set(self._visible(_paths(request)).values())
        holders = self._drain.press(leaving, self._computing, _seconds(request, "grace_seconds"), self._sampler.pid)
        # The sampler goes last, so that the user sees their job wind down.
        if not holders:
            self._watch({})
            if not self._sampler.stop() and self._sampler.pid is not None:
                return {"holders": [{"pid": self._sampler.pid, "name": "gpumanager's sampler, hung in NVML"}]}
        return {"holders": [{"pid": pid, "name": self._machine.process_name(pid)} for pid in holders[:32]]}

    def _watch(self, cards: dict[str, str]) -> None:
        if cards != self._watched:
            self._sampler.stop()
            self._watched = cards
            self._computing.clear()
        if cards:
            self._sampler.start(cards, self._interval)

    def _visible(self, paths: list[str]) -> dict[str, str]:
        return {path: bus_id for path in paths if (bus_id := self._machine.bus_id(path))}


def _paths(request: Message) -> list[str]:
    paths = request.get("gpus")
    if not isinstance(paths, list) or not all(isinstance(path, str) for path in paths):
        raise BadRequest("'gpus' must be a list of PCI paths.")
    return paths


def _seconds(request: Message, field: str, least: float = 0) -> float:
    value = request.get(field)
    if not isinstance(value, (int, float)) or not least <= value <= 86400:
        raise BadRequest(f"'{field}' must be from {least:g} to 86400 seconds.")
    return value
