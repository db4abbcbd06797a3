"""How long each reservation keeps its cards: extensions, warnings, idle reclaim and the end."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from gpuadmin import telemetry
from gpuadmin.locking import save_changes
from portal.actions import lifecycle
from portal.actions.notices import notify
from portal.durations import describe_duration
from portal.models import Notice, Policy, Reservation, State
from portal.moments import describe_moment
from portal.planning import holding
from portal.planning.holding import Barrier, Room
from portal.planning.planner import Plan
from portal.planning.profile import FOREVER
from portal.planning.scene import Hold
from portal.timeline.forecasts import describe_barrier
from portal.timeline.reading import Reading


def end_or_extend(reading: Reading, planned: Plan, awake_since: datetime) -> bool:
    """Says whether it changed the timeline, which must then be planned afresh."""
    early, now = holding.early_drains(planned.timeline), reading.now
    changed = False
    for hold in reading.scene.holds:
        reservation, drain_at = reading.begun[hold.id], early.get(hold.id, hold.end)
        if reservation.state == State.ATTACHING:
            if reservation.booked_start is not None or now < early.get(hold.id, FOREVER):
                continue
            lifecycle.requeue(reservation, "Its GPUs are needed for a booking or for maintenance.", now)
        elif hold.end > max(hold.closing, now):
            lifecycle.cut_for_maintenance(reservation, max(hold.closing, now), now)
        elif until := _automatic_end(reservation, hold, drain_at, reading, planned, awake_since):
            holding.extend(planned.timeline, hold, until)
            lifecycle.prolong(reservation, until - hold.end, now)
        elif now >= drain_at:
            lifecycle.end(reservation, _why_it_ended(hold, drain_at, reading), now)
        else:
            continue
        changed = True
    return changed or _reclaim_idle(reading)


def warn(reading: Reading, planned: Plan) -> bool:
    """Says whether anything that is shown has changed."""
    early, idle = holding.early_drains(planned.timeline), _idle_holds(reading)
    unwarned = any(reading.begun[hold.id].reclaimable_at is None for hold in idle)
    wanted = holding.worth_reclaiming(reading.scene, idle) if unwarned and reading.waiting else set()
    changed = False
    for hold in reading.scene.holds:
        reservation = reading.begun[hold.id]
        if reservation.state == State.ACTIVE:
            early_drain_at = early[hold.id] if early.get(hold.id, FOREVER) < hold.end else None
            changed |= save_changes(reservation, early_drain_at=early_drain_at)
            ending = _warn_of_end(reservation, holding.room_for(planned.timeline, hold), reading)
            idling = _warn_of_idleness(reservation, hold.id in wanted, reading) if hold in idle else ""
            reclaimable_at = reservation.reclaimable_at if idling else None
            changed |= save_changes(reservation, reason=idling or ending, reclaimable_at=reclaimable_at)
    return changed


def deadlines(reading: Reading) -> Iterator[datetime]:
    for reservation in reading.holders:
        drain_at = reservation.early_drain_at or reservation.held_until
        yield from (drain_at, _warning_time(reservation, drain_at, reading.policy))
        yield reservation.reclaimable_at or reading.now
        if reading.scene.requests:
            yield reading.now + reading.policy.idle_after - _idle_for(reservation, reading.now)


def _automatic_end(
    reservation: Reservation, hold: Hold, drain_at: datetime, reading: Reading, planned: Plan, awake_since: datetime
) -> datetime | None:
    now = reading.now
    if not reservation.auto_extend or now < _warning_time(reservation, drain_at, reading.policy):
        return None
    if not any(telemetry.may_be_at_work(one, now, awake_since) for one in reservation.cards):
        return None
    since = max(hold.end, now)
    step = holding.automatic_step(now - hold.start)
    until = min(since + step, holding.room_for(planned.timeline, hold).until, _last_end(reservation, reading))
    # The drain before a booking would take a smaller gain away again.
    return until if until > since + reading.policy.lead else None


def _idle_holds(reading: Reading) -> list[Hold]:
    """Those that were warned first come first, and then those that have been idle for longest."""
    if not reading.policy.reclaim_idle:
        return []
    idle = []
    for hold in reading.scene.holds:
        reservation = reading.begun[hold.id]
        idle_for = _idle_for(reservation, reading.now)
        if reservation.state == State.ACTIVE and not reservation.idle_exempt and idle_for >= reading.policy.idle_after:
            idle.append((reservation.reclaimable_at or FOREVER, -idle_for, hold.id, hold))
    return [hold for *_, hold in sorted(idle)]


def _reclaim_idle(reading: Reading) -> bool:
    idle = _idle_holds(reading)
    ripe = [hold for hold in idle if (reading.begun[hold.id].reclaimable_at or FOREVER) <= reading.now]
    wanted = holding.worth_reclaiming(reading.scene, ripe) if ripe and reading.waiting else set()
    for pk in wanted:
        idle_for = describe_duration(_idle_for(reading.begun[pk], reading.now))
        reason = f"Its GPU was idle for {idle_for} while someone waited, and was taken back. The VM is untouched."
        lifecycle.take_away(reading.begun[pk], reason, reading.now)
    return bool(wanted)


def _warn_of_end(reservation: Reservation, room: Room, reading: Reading) -> str:
    """Returns what its owner should know of its end."""
    now, end = reading.now, reservation.held_until
    drain_at = reservation.early_drain_at or end
    is_hemmed_in = room.until <= end + reading.policy.lead
    if now >= _warning_time(reservation, drain_at, reading.policy):
        if is_hemmed_in:
            advice = describe_barrier(room.barrier)
        elif _last_end(reservation, reading) <= end + reading.policy.lead:
            advice = "It has reached the longest that a reservation can last."
        else:
            advice = "Extend it if you need longer."
        text = f"It ends at {describe_moment(drain_at)}, and programs that still use its GPUs are stopped. {advice}"
        _tell(reservation, Notice.Kind.ENDING_SOON, text, now, occasion=end)
        return text
    if not reservation.auto_extend:
        return ""
    if is_hemmed_in:
        text = f"It ends at {describe_moment(drain_at)}. {describe_barrier(room.barrier)}"
        _tell(reservation, Notice.Kind.NEEDED, text, now, occasion=end)
        return text
    # One that lives on its extensions must hear of a booking at once, however far off that is.
    is_promised_away = room.barrier in (Barrier.BOOKING, Barrier.MAINTENANCE)
    if reservation.auto_extended_by and room.until < _last_end(reservation, reading):
        text = f"It can run until {describe_moment(room.until)} at the latest. {describe_barrier(room.barrier)}"
        # A waiter's estimate keeps moving, and is not news each time.
        _tell(reservation, Notice.Kind.NEEDED, text, now, occasion=room.until if is_promised_away else "queue")
        return text
    return ""


def _tell(reservation: Reservation, kind: Notice.Kind, text: str, now: datetime, occasion: datetime | str) -> None:
    # Only saves a query: it is the occasion that keeps a notice from being repeated.
    if text != reservation.reason:
        notify(reservation, kind, text, now, occasion=occasion)


def _warn_of_idleness(reservation: Reservation, is_wanted: bool, reading: Reading) -> str:
    """A warning stands for as long as the card stays idle, so waiters who come and go do not repeat it."""
    at = reservation.reclaimable_at or reading.now + reading.policy.idle_grace
    if (reservation.reclaimable_at is None and not is_wanted) or at >= reservation.held_until:
        return ""
    text = (
        f"Its GPU has been idle for {describe_duration(reading.policy.idle_after)}. "
        f"From {describe_moment(at)} it is taken back for whoever is waiting, unless you use it."
    )
    if save_changes(reservation, reclaimable_at=at):
        notify(reservation, Notice.Kind.IDLE, text, reading.now, occasion=at)
    return text


def _idle_for(reservation: Reservation, now: datetime) -> timedelta:
    return min(telemetry.idle_for(attachment, now) for attachment in reservation.cards)


def _warning_time(reservation: Reservation, drain_at: datetime, policy: Policy) -> datetime:
    return drain_at - min(policy.expiry_warning, reservation.duration / 4)


def _last_end(reservation: Reservation, reading: Reading) -> datetime:
    longest = reading.quotas.longest_reservation(reservation.user_id, reading.policy).most
    return reservation.held_until + longest - reservation.duration


def _why_it_ended(hold: Hold, drain_at: datetime, reading: Reading) -> str:
    if hold.closing <= hold.end + reading.policy.lead:
        return "It ended for maintenance."
    return "Its time was up." if drain_at >= hold.end else "Its time was up, less the hand-over to the next booking."
