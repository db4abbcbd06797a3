"""JSON lines over the port to the host. It never blocks, and never buffers without bound."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import Any

VERSION = 1
LINE_LIMIT = 64 * 1024

Message = dict[str, Any]


class HostGone(Exception):
    """No host is connected to the other end."""


class Port:
    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._unfinished = b""
        self._unsent = b""

    @property
    def has_unsent(self) -> bool:
        return bool(self._unsent)

    def receive(self) -> list[Message]:
        """Drops every line that is too long, or is not a JSON object."""
        try:
            data = os.read(self.descriptor, LINE_LIMIT)
        except BlockingIOError:
            return []
        except OSError as error:
            raise HostGone from error
        if not data:
            raise HostGone
        *lines, rest = (self._unfinished + data).split(b"\n")
        self._unfinished = rest[: LINE_LIMIT + 1]
        messages = []
        for line in lines:
            if line.startswith(b"{") and len(line) <= LINE_LIMIT:
                with suppress(ValueError, RecursionError):
                    messages.append(json.loads(line))
        return messages

    def send(self, message: Message) -> None:
        """A host that has stopped reading loses messages. It asks again for any answer that it misses."""
        if len(self._unsent) < LINE_LIMIT:
            # The first newline ends whatever half of a line an earlier agent left at the host.
            self._unsent += b"\n" + json.dumps({"v": VERSION, **message}).encode() + b"\n"
        self.flush()

    def greet(self, greeting: Message) -> None:
        self.send({"event": "hello", **greeting})

    def flush(self) -> None:
        try:
            while self._unsent:
                self._unsent = self._unsent[os.write(self.descriptor, self._unsent) :]
        except BlockingIOError:
            return
        except OSError as error:
            raise HostGone from error

    def discard_buffers(self) -> None:
        self._unfinished = self._unsent = b""
