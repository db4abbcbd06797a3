"""Times and durations on their way to and from the portal, which does the parsing of what people type."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import Union

from gpumanager.client.errors import BadRequest

Duration = Union[str, float, timedelta]
Moment = Union[str, datetime]


def write_duration(duration: Duration) -> str | float:
    if isinstance(duration, str) and duration.strip().replace(".", "", 1).isdecimal():
        raise BadRequest(f"Is {duration!r} minutes, hours or days? Write it like 90m, 1h30m or '2 days'.")
    return duration.total_seconds() if isinstance(duration, timedelta) else duration


def write_moment(moment: Moment) -> str:
    """Text with no offset is in the lab's zone. A naive datetime is in this machine's, as usual in Python."""
    return moment.astimezone().isoformat() if isinstance(moment, datetime) else moment


def read_moment(text: str | None) -> datetime | None:
    # Python reads "Z" only from 3.11.
    return None if text is None else datetime.fromisoformat(text.replace("Z", "+00:00"))


def show_moment(moment: datetime | None) -> str:
    """In the lab's zone, as the portal gave it, so that it agrees with the portal's own messages."""
    if moment is None:
        return ""
    return moment.strftime("%H:%M" if moment.date() == datetime.now(moment.tzinfo).date() else "%a %d %b %H:%M")


def show_duration(duration: timedelta) -> str:
    seconds = max(0, round(duration.total_seconds()))
    if seconds < 90:
        return f"{seconds} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return " ".join(f"{amount} {unit}" for amount, unit in ((hours, "h"), (minutes, "min")) if amount)
