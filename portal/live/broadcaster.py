"""Renders the live fragments once per audience, and offers them to this process's open pages."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import tzinfo
from typing import NamedTuple

from channels.db import database_sync_to_async
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.db import DatabaseError
from django.utils import timezone

from portal.live import fragments
from portal.live.fragments import Subject
from portal.live.look import Fragments, Look
from portal.models import Preferences
from portal.refusals import Refusal

# Samples and countdowns move without any announcement. Each round may spend a little on them.
ROUND_SECONDS = 0.25
SPARE_SECONDS = 0.025
# A round that draws a change spends nothing on them, unless changes have left no other round for this long.
LONGEST_HURRY_SECONDS = 0.5
# A hand-over is a burst of changes, and need not be drawn after each.
LEAST_GAP_SECONDS = 0.02
# After this long, a round gives way to a newer change, and the next one does the rest.
LEAST_TURN_SECONDS = 0.04
SIGN_INS_TRUSTED_SECONDS = 2
RETRY_SECONDS = 1

logger = logging.getLogger(__name__)


class Audience(NamedTuple):
    """A socket must not outlive a sign-out, a new password or a disabled account."""

    user_id: int
    session_key: str
    password_hash: str
    subject: Subject


class Page:
    """One open page. It holds only the newest fragments, so a slow browser builds no backlog."""

    def __init__(self, audience: Audience) -> None:
        self.audience = audience
        # Its user may no longer see it.
        self.is_refused = False
        self._newest: Fragments = {}
        self._sent: dict[str, object] = {}
        self._offered = asyncio.Event()

    def offer(self, newest: Fragments | None) -> None:
        if newest != self._newest:
            self._newest, self.is_refused = newest or {}, newest is None
            self._offered.set()

    def amend(self, some: Fragments) -> None:
        if self._newest:
            self.offer(self._newest | some)

    async def next_message(self, timeout: float) -> str:
        """The fragments that the browser lacks; "" if none changes in time."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._offered.wait()
        self._offered.clear()
        sent, self._sent = self._sent, {name: getattr(html, "outline", html) for name, html in self._newest.items()}
        return "".join(html for name, html in self._newest.items() if self._sent[name] != sent.get(name))


class Broadcaster:
    def __init__(self) -> None:
        self._pages: set[Page] = set()
        self._changed = asyncio.Event()
        self._look: Look | None = None
        # While it is not, pages get no heartbeat, and so say that they may be out of date.
        self.is_current = True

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
        spared_at = 0.0
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(ROUND_SECONDS if self._pages else None):
                    await self._changed.wait()
            hurries = self._changed.is_set() and time.monotonic() < spared_at + LONGEST_HURRY_SECONDS
            spared_at = spared_at if hurries else time.monotonic()
            self._changed.clear()
            if not (pages := list(self._pages)):
                self._look = None
                continue
            try:
                await self._draw(pages, 0 if hurries else SPARE_SECONDS)
            except Exception:
                logger.exception("Rendering the live pages failed")
                self.is_current = False
                await asyncio.sleep(RETRY_SECONDS)
                continue
            self.is_current = True
            await asyncio.sleep(LEAST_GAP_SECONDS)

    async def _draw(self, pages: list[Page], spare_seconds: float) -> None:
        audiences, earlier = {page.audience for page in pages}, self._look
        look = self._look = await database_sync_to_async(Look)(timezone.now(), earlier, spare_seconds)
        if earlier and earlier.revisions != look.revisions:
            # One request can change the rows of many people, and no one should wait for all of those.
            shared = await _render(look, audiences, fragments.render_shared)
            for page in pages:
                page.amend(shared.get(page.audience) or {})
        turn_ends = time.monotonic() + LEAST_TURN_SECONDS
        rendered = await _render(
            look, audiences, fragments.render, lambda: self._changed.is_set() and time.monotonic() > turn_ends
        )
        for page in pages:
            if page.audience in rendered:
                page.offer(rendered[page.audience])


@database_sync_to_async
def _render(
    look: Look,
    audiences: set[Audience],
    render: Callable[[Look, Subject, User], Fragments],
    must_stop: Callable[[], bool] = lambda: False,
) -> dict[Audience, Fragments | None]:
    """None is for an audience that is refused. One that could not be drawn this time is left out."""
    members = look.keep("users", audiences, SIGN_INS_TRUSTED_SECONDS, lambda: _still_signed_in(audiences))
    rendered: dict[Audience, Fragments | None] = dict.fromkeys(audiences - members.keys())
    # So that the time does not always go to the same few.
    for audience in random.sample(list(members), len(members)):
        if must_stop():
            look.keep_the_rest()
            break
        user, zone = members[audience]
        look.zone = str(zone)
        try:
            with timezone.override(zone):
                rendered[audience] = render(look, audience.subject, user)
        except Refusal:
            rendered[audience] = None
        except DatabaseError:
            raise
        except Exception:
            # One page's bad row must not stop the others.
            logger.exception("Cannot render %s, and will try again", audience.subject)
    return rendered


def _still_signed_in(audiences: set[Audience]) -> dict[Audience, tuple[User, tzinfo]]:
    users = (
        User.objects.filter(is_active=True).select_related("preferences").in_bulk({one.user_id for one in audiences})
    )
    sessions = Session.objects.filter(pk__in={one.session_key for one in audiences}, expire_date__gt=timezone.now())
    open_sessions, members = set(sessions.values_list("pk", flat=True)), {}
    for audience in audiences:
        user = users.get(audience.user_id)
        if user and user.password == audience.password_hash and audience.session_key in open_sessions:
            members[audience] = user, Preferences.of(user).zone
    return members
