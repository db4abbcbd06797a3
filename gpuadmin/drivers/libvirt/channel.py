"""The agent's port, as a libvirt stream."""

import threading
from contextlib import suppress

import libvirt

from gpuadmin.drivers.interface import ChannelClosed
from gpuadmin.drivers.libvirt.domain import Domain

BUFFER_LIMIT = 256 * 1024
WOULD_BLOCK = -2
STREAM_EVENTS = libvirt.VIR_STREAM_EVENT_READABLE | libvirt.VIR_STREAM_EVENT_ERROR | libvirt.VIR_STREAM_EVENT_HANGUP


class StreamChannel:
    def __init__(self, connection: libvirt.virConnect, domain: Domain) -> None:
        self._arrived = threading.Condition()
        self._buffer = bytearray()
        self._ended = False
        self._stream = connection.newStream(libvirt.VIR_STREAM_NONBLOCK)
        domain.open_stream(self._stream)
        self._stream.eventAddCallback(STREAM_EVENTS, self._receive, None)

    def read(self, timeout: float) -> bytes:
        with self._arrived:
            self._arrived.wait_for(lambda: self._buffer or self._ended, timeout)
            if self._ended and not self._buffer:
                raise ChannelClosed("The agent's port has closed.")
            data = bytes(self._buffer)
            self._buffer.clear()
            return data

    def write(self, data: bytes) -> None:
        try:
            sent = self._stream.send(data)
        except libvirt.libvirtError as error:
            raise ChannelClosed(f"The agent's port has closed: {error}") from error
        if sent != len(data):
            raise ChannelClosed("The agent's port takes no more data.")

    def close(self) -> None:
        self._end()
        with suppress(libvirt.libvirtError):
            self._stream.abort()

    def _receive(self, stream: libvirt.virStream, events: int, _opaque: None) -> None:
        """Runs on libvirt's event loop, which all hosts share, so it must never wait."""
        try:
            data = stream.recv(BUFFER_LIMIT) if events & libvirt.VIR_STREAM_EVENT_READABLE else b""
        except libvirt.libvirtError:
            data = b""
        if data == WOULD_BLOCK:
            return
        if not data:
            self._end()
            return
        with self._arrived:
            self._buffer += data
            # libvirt would queue unread data without limit, so a flood is read and dropped.
            del self._buffer[:-BUFFER_LIMIT]
            self._arrived.notify_all()

    def _end(self) -> None:
        with suppress(libvirt.libvirtError):
            self._stream.eventRemoveCallback()
        with self._arrived:
            self._ended = True
            self._arrived.notify_all()
