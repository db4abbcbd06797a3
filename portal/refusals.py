"""Why an action was not carried out. Pages, the API and commands each show these in their own way."""

from datetime import datetime


class Refusal(Exception):
    def __init__(self, message: str, *, field: str | None = None, **hints: datetime | None) -> None:
        super().__init__(message)
        self.field = field
        # What would have been accepted, such as `earliest_start`.
        self.hints = hints


class Invalid(Refusal):
    """The request could never succeed as it stands."""


class Conflict(Refusal):
    """The request does not fit the lab's present state."""


class NotFound(Refusal):
    """There is no such thing, or none that this user may know of."""


class Forbidden(Refusal):
    """The user may see this, but not do that to it."""
