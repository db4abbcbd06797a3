from collections.abc import Callable, Hashable
from datetime import datetime
from typing import Any, TypeVar

from django.template.loader import render_to_string
from django.utils import timezone
from django.utils.functional import cached_property

from portal.overview import Lab, look_at_lab

# Name -> HTML.
Fragments = dict[str, str]

T = TypeVar("T")


class Look:
    """One look at the lab, for all the pages that are open. What several share is read and rendered once."""

    def __init__(self, now: datetime) -> None:
        self.now = now
        self._made: dict[Hashable, Any] = {}

    @cached_property
    def lab(self) -> Lab:
        return look_at_lab(self.now)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Once for each time zone."""
        key = (key, timezone.get_current_timezone_name())
        if key not in self._made:
            self._made[key] = make()
        made: T = self._made[key]
        return made

    def fragments(self, *names: str, **context: object) -> Fragments:
        return {name: render_to_string(f"portal/live/{name}.html", {"now": self.now, **context}) for name in names}
