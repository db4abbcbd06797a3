"""What several reservations share besides cards: a person's or a group's quota, or a VM's ports."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple, Protocol

from portal.planning.profile import FOREVER, Floors, Profile

WEEK = timedelta(days=7)
# When the clocks go back.
LONGEST_WEEK = WEEK + timedelta(hours=1)


class Claim(NamedTuple):
    """GPU time that a reservation has had, or has been promised."""

    reservation: int
    start: datetime
    end: datetime
    gpus: int


class Ledger(Protocol):
    """The room that a limit leaves. The methods mean what a Profile's do."""

    def earliest(self, after: datetime, count: int, duration: timedelta) -> datetime | None: ...

    def lasts_until(self, start: datetime, count: int) -> datetime: ...

    def take(self, start: datetime, end: datetime, count: int) -> None: ...


@dataclass(frozen=True, eq=False)
class Limit:
    # Finishes the sentence "It is over ...".
    name: str
    claims: Sequence[Claim]

    def open_ledger(self, now: datetime, without: int | None = None) -> Ledger:
        ledger = self._empty_ledger(now)
        for claim in self.claims:
            if claim.reservation != without:
                ledger.take(claim.start, claim.end, claim.gpus)
        return ledger

    def _empty_ledger(self, now: datetime) -> Ledger:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class AtOnce(Limit):
    gpus: int

    def _empty_ledger(self, now: datetime) -> Ledger:
        return Profile(now, self.gpus)


@dataclass(frozen=True, eq=False)
class Weekly(Limit):
    """A week begins on Monday at 00:00 in `zone`. Time counts in the week in which it is used."""

    gpu_time: timedelta
    zone: tzinfo

    def _empty_ledger(self, now: datetime) -> Ledger:
        return WeeklyLedger(now, self.gpu_time, self.zone)


class WeeklyLedger:
    def __init__(self, now: datetime, gpu_time: timedelta, zone: tzinfo) -> None:
        self._zone = zone
        self._gpu_time = gpu_time
        # By the start of the week.
        self._used: dict[datetime, timedelta] = defaultdict(timedelta)
        self._floors = Floors(now)

    def earliest(self, after: datetime, count: int, duration: timedelta) -> datetime | None:
        """`after` itself, or else a Monday."""
        if self._fits(after, count, duration):
            return after
        if self._gpu_time < count * min(duration, LONGEST_WEEK):
            return None
        floor = self._floors.floor(count, duration)
        mondays = (start for start, _ in _weeks(max(after, floor), self._zone) if start > after)
        start = next(monday for monday in mondays if self._fits(monday, count, duration))
        if after <= floor < start:
            self._floors.raise_to(start, count, duration)
        return start

    def lasts_until(self, start: datetime, count: int) -> datetime:
        last_used = max(self._used, default=start)
        for monday, next_monday in _weeks(start, self._zone):
            runs_out = max(start, monday) + max(timedelta(0), self._left(monday)) // count
            if runs_out < next_monday:
                return runs_out
            if monday > max(start, last_used):
                break
        return FOREVER

    def take(self, start: datetime, end: datetime, count: int) -> None:
        for monday, part in self._parts(start, end):
            self._used[monday] += count * part

    def _left(self, monday: datetime) -> timedelta:
        return self._gpu_time - self._used.get(monday, timedelta(0))

    def _fits(self, start: datetime, count: int, duration: timedelta) -> bool:
        return all(count * part <= self._left(monday) for monday, part in self._parts(start, start + duration))

    def _parts(self, start: datetime, end: datetime) -> Iterable[tuple[datetime, timedelta]]:
        for monday, next_monday in _weeks(start, self._zone):
            yield monday, min(end, next_monday) - max(start, monday)
            if end <= next_monday:
                return


def week_start(moment: datetime, zone: tzinfo) -> datetime:
    return next(_weeks(moment, zone))[0]


def _weeks(moment: datetime, zone: tzinfo) -> Iterator[tuple[datetime, datetime]]:
    day = moment.astimezone(zone).date()
    monday = day - timedelta(days=day.weekday())
    while True:
        yield _midnight(monday, zone), _midnight(monday := monday + WEEK, zone)


@lru_cache(maxsize=1024)
def _midnight(day: date, zone: tzinfo) -> datetime:
    return datetime.combine(day, time(), zone).astimezone(UTC)
