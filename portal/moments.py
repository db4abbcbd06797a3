"""Moments as people write and read them."""

import re
from datetime import UTC, datetime, timedelta

from django.utils import timezone

from portal.refusals import Invalid

EXAMPLE = "Write it like 2027-03-01 14:00, or 2027-03-01T14:00+01:00."


def parse_moment(value: object, field: str = "start") -> datetime:
    """Returns UTC. With no offset it is in the lab's zone, and refused if a change of the clocks leaves it in doubt."""
    if not isinstance(value, str):
        raise Invalid(f"A time is text. {EXAMPLE}", field=field)
    shown, text = repr(value if len(value) <= 40 else value[:40] + "..."), value.strip().upper()
    if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
        raise Invalid(f"{shown} has no time of day. {EXAMPLE}", field=field)
    try:
        moment = datetime.fromisoformat(text.replace(" UTC", "Z") if re.match(r"\d{4}-\d\d-\d\d[T ]", text) else "")
        if not 1970 <= moment.year <= 9000:
            raise ValueError("The year is out of range.")
    except ValueError:
        raise Invalid(f"{shown} is not a date and time. {EXAMPLE}", field=field) from None
    if moment.tzinfo is not None:
        return moment.astimezone(UTC)
    zone = timezone.get_current_timezone()
    first, second = (moment.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
    if first.astimezone(UTC) > second.astimezone(UTC):
        raise Invalid(f"{shown} does not exist in {zone}: the clocks go forward over it.", field=field)
    if first.astimezone(UTC) < second.astimezone(UTC):
        choices = " or ".join(one.isoformat(timespec="minutes") for one in (first, second))
        raise Invalid(f"{shown} comes twice in {zone}, as the clocks go back. Write {choices}.", field=field)
    return first.astimezone(UTC)


def describe_moment(moment: datetime, *, not_before: bool = False) -> str:
    """Such as "2027-03-01 14:00 CET". With `not_before`, a part of a second is rounded up."""
    local = timezone.localtime(moment + timedelta(microseconds=999_999) if not_before else moment)
    return local.strftime("%Y-%m-%d %H:%M:%S %Z" if local.second else "%Y-%m-%d %H:%M %Z")
