"""Keeps a reservation's lease alive, and passes on what its owner must hear."""

from __future__ import annotations

import math
import signal
import threading
from collections.abc import Callable
from typing import Any

from gpumanager.client.errors import BioCloudError, Unreachable
from gpumanager.client.reservation import WAITING
from gpumanager.client.transport import Transport

LEASE_SECONDS = 60
# So that three in a row can be lost.
BEAT_SECONDS = 14


class Keeper:
    def __init__(self, transport: Transport, reservation_id: int, warn: Callable[[str], None]) -> None:
        self._transport = transport
        self._route = f"reservations/{reservation_id}/"
        self._warn = warn
        self._stopped = threading.Event()
        # Whatever was the case when the GPUs came has been said.
        self.last_told: str | None = None

    def start(self) -> None:
        # A thread inherits this mask. Signals are the main thread's to wait for.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            threading.Thread(target=self._run, name="biocloud lease", daemon=True).start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def stop(self) -> None:
        self._stopped.set()

    def tell(self, news: str) -> None:
        if news and news != self.last_told:
            self._warn(news)
        self.last_told = news

    def _run(self) -> None:
        version = None
        while version is not None or not self._stopped.wait(BEAT_SECONDS):
            try:
                if version is not None:
                    query = {"version": version, "timeout": math.ceil(BEAT_SECONDS)}
                    self._transport.call("GET", f"{self._route}wait/", query=query, patience=0)
                if self._stopped.is_set():
                    return
                current = self._transport.call("POST", f"{self._route}heartbeat/", patience=BEAT_SECONDS)
            except Unreachable:
                # Leases start afresh when the portal is back.
                version = None
                continue
            except BioCloudError as error:
                self._warn(
                    f"The lease cannot be renewed, and the GPU will be taken back once no program is on it. {error}"
                )
                return
            has_ended = current["state"] not in (*WAITING, "active")
            if self.last_told is not None and not self._stopped.is_set():
                self.tell(ending_of(current) if has_ended else current["reason"])
            if has_ended:
                return
            # In a queue, the version changes at every step forward.
            version = current["version"] if current["state"] == "active" else None


def ending_of(reservation: dict[str, Any]) -> str:
    return "" if reservation["ended_by_owner"] else f"The reservation has ended. {reservation['reason']}"
