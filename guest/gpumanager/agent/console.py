"""The port of a Xen guest: its console, which the kernel writes to as well, and which never says if a host listens."""

from __future__ import annotations

import termios
import time
import tty

from gpumanager.agent.port import HostGone, Message, Port

# Four greetings that went unanswered.
SILENCE_SECONDS = 20
BACKLOG_SECONDS = 1


class Console(Port):
    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor)
        tty.setraw(descriptor)
        # Xen hands over whatever was sent while no one read. An old request to drain must not end today's work.
        time.sleep(BACKLOG_SECONDS)
        termios.tcflush(descriptor, termios.TCIFLUSH)
        self._heard_at: float | None = None

    def receive(self) -> list[Message]:
        try:
            messages = super().receive()
        except HostGone as error:
            # A terminal that was hung up stays so until it is opened again, which systemd's restart does.
            raise OSError("The console was hung up. Is a login prompt running on it?") from error
        self._heard_at = time.monotonic()
        return messages

    def greet(self, greeting: Message) -> None:
        if self._heard_at is not None and time.monotonic() > self._heard_at + SILENCE_SECONDS:
            self._heard_at = None
            raise HostGone
        super().greet({**greeting, "keepalive": True})
