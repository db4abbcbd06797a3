"""Starts the background work with the server, and stops it with the server."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from django.conf import settings

from gpuadmin import bus
from gpuadmin.drivers.clock import Clock
from gpuadmin.looping import Loop
from portal.demo.colleagues import Colleagues
from portal.live.broadcaster import Broadcaster
from portal.scheduler.service import Scheduler

Message = dict[str, Any]


class Lifespan:
    def __init__(self, broadcaster: Broadcaster) -> None:
        self._broadcaster = broadcaster
        self._scheduler = Scheduler()
        self._demo = Loop("demo")

    async def __call__(
        self, scope: Message, receive: Callable[[], Awaitable[Message]], send: Callable[[Message], Awaitable[None]]
    ) -> None:
        await receive()
        tasks = [asyncio.create_task(bus.listen(self._on_change)), asyncio.create_task(self._broadcaster.run())]
        self._scheduler.start()
        if settings.DEMO:
            self._demo.start(Colleagues(Clock()))
        await send({"type": "lifespan.startup.complete"})

        await receive()
        self._demo.stop()
        await asyncio.to_thread(self._scheduler.stop)
        for task in tasks:
            task.cancel()
        await send({"type": "lifespan.shutdown.complete"})

    def _on_change(self, host_id: int) -> None:
        self._scheduler.wake(host_id)
        self._broadcaster.wake()
