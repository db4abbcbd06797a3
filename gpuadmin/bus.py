"""Tells the scheduler and the open pages that a host has changed, through the channel layer.

A message only saves time. Whoever misses one finds the host's new revision within a second.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from channels.layers import get_channel_layer

GROUP = "changes"
# Channel layers forget a group's members after a while.
REJOIN_SECONDS = 600

_server_loop: asyncio.AbstractEventLoop | None = None


def publish(host_id: int, worker_first: bool) -> None:
    """Safe in any thread. Does nothing in a process that runs no server, such as a command."""
    loop = _server_loop
    if loop is not None and not loop.is_closed():
        # The in-memory layer is not thread-safe, so async_to_sync will not do.
        message = {"type": "changed", "host": host_id, "worker_first": worker_first}
        asyncio.run_coroutine_threadsafe(_layer().group_send(GROUP, message), loop)


async def listen(on_change: Callable[[int, bool], None]) -> None:
    """Calls `on_change` with the arguments of each `publish` until it is cancelled."""
    global _server_loop
    layer = _layer()
    inbox = await layer.new_channel()
    _server_loop = asyncio.get_running_loop()
    try:
        while True:
            await layer.group_add(GROUP, inbox)
            try:
                async with asyncio.timeout(REJOIN_SECONDS):
                    while True:
                        message = await layer.receive(inbox)
                        on_change(message["host"], message["worker_first"])
            except TimeoutError:
                continue
    finally:
        _server_loop = None


def _layer() -> Any:
    return get_channel_layer()
