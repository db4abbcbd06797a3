"""Renders the live fragments once per audience, and offers them to this process's open pages."""

import asyncio
import logging
from contextlib import suppress
from typing import NamedTuple

from channels.db import database_sync_to_async
from django.contrib.auth.models import User
from django.db import DatabaseError
from django.utils import timezone

from portal.live import fragments
from portal.live.fragments import Subject
from portal.live.look import Fragments, Look
from portal.models import Preferences
from portal.refusals import Refusal

# Samples and countdowns move without any announcement.
REFRESH_SECONDS = 1
# A hand-over is a burst of changes, and need not be drawn after each.
LEAST_GAP_SECONDS = 0.05

logger = logging.getLogger(__name__)


class Audience(NamedTuple):
    user_id: int
    subject: Subject


class Page:
    """One open page. It holds only the newest fragments, so a slow browser builds no backlog."""

    def __init__(self, audience: Audience) -> None:
        self.audience = audience
        # Its user may no longer see it.
        self.is_refused = False
        self._newest: Fragments = {}
        self._sent: Fragments = {}
        self._offered = asyncio.Event()

    def offer(self, newest: Fragments | None) -> None:
        self._newest, self.is_refused = newest or {}, newest is None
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

    def open_page(self, audience: Audience) -> Page:
        """A new page is sent everything, which is how one that lost its socket catches up."""
        page = Page(audience)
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
                    rendered = await database_sync_to_async(_render)({page.audience for page in pages})
                except Exception:
                    logger.exception("Cannot render the live page, and will try again")
                    continue
                for page in pages:
                    if page.audience in rendered:
                        page.offer(rendered[page.audience])
                await asyncio.sleep(LEAST_GAP_SECONDS)


def _render(audiences: set[Audience]) -> dict[Audience, Fragments | None]:
    look = Look(timezone.now())
    users = (
        User.objects.filter(is_active=True).select_related("preferences").in_bulk({one.user_id for one in audiences})
    )
    rendered: dict[Audience, Fragments | None] = dict.fromkeys(audiences)
    for audience in (one for one in audiences if one.user_id in users):
        user = users[audience.user_id]
        try:
            with suppress(Refusal), timezone.override(Preferences.of(user).zone):
                rendered[audience] = fragments.render(look, audience.subject, user)
        except DatabaseError:
            raise
        except Exception:
            # One page's bad row must not stop the others.
            logger.exception("Cannot render %s, and will try again", audience)
            del rendered[audience]
    return rendered
