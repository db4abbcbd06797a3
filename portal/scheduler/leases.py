"""Ends the reservations of clients that have died."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from django.db.models import QuerySet

from gpuadmin import precompiled, telemetry
from portal.actions import lifecycle
from portal.durations import describe_duration
from portal.models import LIVE_STATES, Reservation
from portal.scheduler.presence import listening_since
from portal.timeline.reading import Reading


def _leased(host: int) -> QuerySet[Reservation]:
    return Reservation.objects.filter(vm__host=host, state__in=LIVE_STATES).order_by("lease_ends_at")


_overdue = precompiled.instances(lambda host, now: _leased(host).filter(lease_ends_at__lte=now))
_next_due = precompiled.instances(lambda host, now: _leased(host).filter(lease_ends_at__gt=now)[:1])


def end_lapsed(reading: Reading, awake_since: datetime) -> bool:
    """Says whether there were any."""
    now = reading.now
    lapsed = [one for one in _overdue(reading.host.pk, now) if now >= _spared_until(one, awake_since, now)]
    for reservation in lapsed:
        silence = describe_duration(reservation.lease or timedelta(0))
        lifecycle.take_away(reservation, f"The program that asked for it was not heard from for {silence}.", now)
    return bool(lapsed)


def deadlines(reading: Reading, awake_since: datetime) -> Iterator[datetime]:
    yield from filter(None, (one.lease_ends_at for one in _next_due(reading.host.pk, reading.now)))
    yield from (_spared_until(one, awake_since, reading.now) for one in _overdue(reading.host.pk, reading.now))


def _spared_until(reservation: Reservation, awake_since: datetime, now: datetime) -> datetime:
    """No one can be heard while the portal is down. And a job that still runs has outlived only its launcher."""
    if any(telemetry.shows_a_process(attachment, now) for attachment in reservation.cards):
        return now + telemetry.FRESH_FOR
    # After a start, the first readings take a moment to come.
    return listening_since(awake_since, now) + max(
        filter(None, [reservation.lease, telemetry.FRESH_FOR if reservation.cards else None])
    )
