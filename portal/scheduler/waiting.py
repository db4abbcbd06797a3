"""Looks after queue requests and bookings until they start."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from django.contrib.auth.models import User

from gpuadmin import precompiled
from gpuadmin.availability import vm_obstacle
from gpuadmin.locking import save_changes
from gpuadmin.models import Vm
from portal.actions import lifecycle
from portal.actions.notices import notify
from portal.durations import describe_duration
from portal.models import Notice, Reservation, State
from portal.moments import describe_moment
from portal.planning.planner import Plan
from portal.scheduler.progress import lost_permission
from portal.timeline import forecasts
from portal.timeline.reading import Reading

# A new request's turn moves quickly at first, and then ever more slowly.
FIRST_REORDER = timedelta(seconds=2)

_disabled_users = precompiled.instances(lambda: User.objects.filter(is_active=False))
_late = precompiled.instances(
    lambda host, now: Reservation.objects.filter(vm__host=host, state=State.QUEUED, late_at__lte=now)
)


def dismiss_hopeless(reading: Reading) -> bool:
    """Says whether there were any."""
    if not reading.waiting:
        return False
    disabled = {user.pk for user in _disabled_users()}
    any_ended = False
    for row in reading.waiting:
        vm = reading.stock.vms[row.vm_id]
        if row.user_id in disabled or vm.owner_id != row.user_id:
            reservation = Reservation.objects.get(pk=row.pk)
            lifecycle.take_away(reservation, lost_permission(reservation), reading.now)
        elif vm.state == Vm.State.MISSING:
            lifecycle.end(Reservation.objects.get(pk=row.pk), vm_obstacle(vm), reading.now, failed=True)
        elif row.booked_start is not None and (reason := _lapse(row.booked_start, row.duration, vm, reading)):
            lifecycle.end(Reservation.objects.get(pk=row.pk), reason, reading.now, failed=True)
        else:
            continue
        any_ended = True
    return any_ended


def keep_informed(reading: Reading, planned: Plan, started: set[int]) -> bool:
    """Stores the forecasts, and tells of delays. Says whether anything changed."""
    latest = {pk: outlook for pk, outlook in forecasts.outlooks(reading, planned).items() if pk not in started}
    changed = forecasts.store(reading, latest)
    # Just after a start of the portal, nothing is known to be wrong yet.
    if not latest or reading.host.state == reading.host.State.CONNECTING:
        return changed
    for booking in reading.scene.bookings:
        if booking.id in latest and (reason := latest[booking.id].reason):
            lack = forecasts.shortfall(booking, planned)
            message = (
                f"Your booking from {describe_moment(booking.start)}{':' if lack else ' is late.'} {lack or reason}"
            )
            # The part that fits moves with every early release, and the page keeps up with that.
            occasion = (
                f"{booking.start} {'late' if not lack else 'part' if booking.id in planned.timeline.spans else 'none'}"
            )
            notify(Reservation.objects.get(pk=booking.id), Notice.Kind.DELAYED, message, reading.now, occasion=occasion)
    for late in _late(reading.host.pk, reading.now):
        expected = f" It is now expected at {describe_moment(late.estimated_start)}." if late.estimated_start else ""
        notify(late, Notice.Kind.DELAYED, f"It is still waiting. {late.reason}{expected}", reading.now)
        changed |= save_changes(late, late_at=None)
    return changed


def broken_promises(reading: Reading, planned: Plan) -> dict[int, str]:
    lacks = {booking.id: lack for booking in reading.scene.bookings if (lack := forecasts.shortfall(booking, planned))}
    return {
        one.pk: f"{one}, booked by {one.user.username} from {describe_moment(one.booked_start or reading.now)}: "
        f"{lacks[one.pk]}"
        for one in (Reservation.objects.filter(pk__in=lacks).select_related("user") if lacks else ())
    }


def deadlines(reading: Reading, planned: Plan) -> Iterator[datetime]:
    now, scene = reading.now, reading.scene
    for booking in scene.bookings:
        yield from (booking.start, booking.start + reading.policy.booking_grace, booking.end)
    yield from (span.start for span in planned.timeline.spans.values())
    yield from (slot.start for slot in planned.slots)
    yield from (moment for card in scene.cards for window in card.maintenance for moment in window)
    if len(scene.requests) > 1:
        yield now + max(FIRST_REORDER, now - scene.requests[-1].asked_at)


def _lapse(start: datetime, duration: timedelta, vm: Vm, reading: Reading) -> str:
    if reading.now >= start + duration:
        return f"Its time ran out before it could start. {reading.standstill or vm_obstacle(vm)}".strip()
    grace = reading.policy.booking_grace
    if reading.now >= start + grace and not reading.standstill and vm.start_owed_since is None and vm_obstacle(vm):
        return f"It could not start within {describe_duration(grace)}. {vm_obstacle(vm)}"
    return ""
