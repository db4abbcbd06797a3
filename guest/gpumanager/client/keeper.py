"""Keeps a reservation's lease alive, and passes on what its owner must hear."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable

from gpumanager.client.errors import BioCloudError
from gpumanager.client.transport import Transport

LEASE_SECONDS = 60
# So that three in a row can be lost.
BEAT_SECONDS = 14


class Keeper:
    def __init__(self, transport: Transport, reservation_id: int, warn: Callable[[str], None]) -> None:
        self._transport = transport
        self._route = f"reservations/{reservation_id}/heartbeat/"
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

    def _run(self) -> None:
        while not self._stopped.wait(BEAT_SECONDS):
            try:
                current = self._transport.call("POST", self._route, patience=BEAT_SECONDS)
            except BioCloudError:
                # Leases start afresh when the portal is back.
                continue
            has_ended = current["state"] not in ("queued", "booked", "attaching", "active")
            if self.last_told is not None and not self._stopped.is_set():
                news = f"The reservation has ended. {current['reason']}" if has_ended else current["reason"]
                if news and news != self.last_told:
                    self._warn(news)
                self.last_told = news
            if has_ended:
                return
