"""Renders the live fragments once per audience, and offers them to this process's open pages."""

import asyncio
import logging
from contextlib import suppress

from channels.db import database_sync_to_async
from django.utils import timezone

from portal.live import fragments
from portal.live.fragments import Fragments
from portal.overview import look_at_lab

# Samples and countdowns move without any announcement.
REFRESH_SECONDS = 1
# A hand-over is a burst of changes, and need not be drawn after each.
LEAST_GAP_SECONDS = 0.05

logger = logging.getLogger(__name__)


class Page:
    """One open page. It holds only the newest fragments, so a slow browser builds no backlog."""

    def __init__(self, user_id: int) -> None:
        self.user_id = user_id
        self._newest: Fragments = {}
        self._sent: Fragments = {}
        self._offered = asyncio.Event()

    def offer(self, newest: Fragments) -> None:
        self._newest = newest
        if newest != self._sent:
            self._offered.set()

    async def next_message(self, timeout: float) -> str:
        """The fragments that the browser lacks; "" if none changes in time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._offered.wait()
        self._offered.clear()
        message = "".join(html for name, html in self._newest.items() if html != self._sent.get(name))
        self._sent = self._newest
        return message


class Broadcaster:
    def __init__(self) -> None:
        self._pages: set[Page] = set()
        self._changed = asyncio.Event()

    def open_page(self, user_id: int) -> Page:
        """A new page is sent everything, which is how one that lost its socket catches up."""
        page = Page(user_id)
        self._pages.add(page)
        self.wake()
        return page

    def close_page(self, page: Page) -> None:
        self._pages.discard(page)

    def wake(self) -> None:
        self._changed.set()

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(REFRESH_SECONDS):
                    await self._changed.wait()
            self._changed.clear()
            if pages := list(self._pages):
                try:
                    rendered = await database_sync_to_async(_render)({page.user_id for page in pages})
                except Exception:
                    logger.exception("Cannot render the live page, and will try again")
                    continue
                for page in pages:
                    page.offer(rendered[page.user_id])
                await asyncio.sleep(LEAST_GAP_SECONDS)


def _render(user_ids: set[int]) -> dict[int, Fragments]:
    lab = look_at_lab(timezone.now())
    shared = fragments.shared(lab)
    return {user_id: shared | fragments.personal(lab, user_id) for user_id in user_ids}
