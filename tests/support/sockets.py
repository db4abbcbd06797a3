import re
import socket

WAITING = re.compile(r'id="waiting-(\d+)"')


def narrow_connection(url):
    """Small segments keep the server's buffer small too, which on loopback would hold megabytes."""
    host, port = url.removeprefix("http://").split(":")
    narrow = socket.socket()
    narrow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    narrow.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 256)
    narrow.connect((host, int(port)))
    return narrow


def queue_in(message):
    """The ids of the reservations that it shows as waiting; None if it has no queue."""
    start = message.find('<section id="queue"')
    return None if start < 0 else [*map(int, WAITING.findall(message, start))]
