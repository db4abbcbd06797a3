"""What an administrator does to someone's reservation. Each needs a reason, which is kept."""

from datetime import datetime

from django.contrib.auth.models import User

from gpuadmin.locking import changing, save_changes
from portal import access
from portal.actions import audit, lifecycle
from portal.actions.reservations import check_not_over
from portal.models import Reservation, State
from portal.refusals import Conflict, Invalid

REASON_LENGTH = 500


def revoke(actor: User, reservation_id: int, reason: str, *, now: datetime) -> Reservation:
    with changing(_checked(actor, reservation_id, reason).vm.host_id):
        reservation = access.get_reservation(actor, reservation_id)
        check_not_over(reservation)
        audit.record(actor, "reservation.revoked", reason, now, reservation)
        lifecycle.take_away(reservation, f"Revoked by {actor.username}: {reason}", now, actor)
        return reservation


def move_up(actor: User, reservation_id: int, reason: str, *, now: datetime) -> Reservation:
    """To the head of its queue. It still displaces no booking, and keeps to its quotas."""
    with changing(_checked(actor, reservation_id, reason).vm.host_id):
        reservation = access.get_reservation(actor, reservation_id)
        if reservation.state != State.QUEUED:
            raise Conflict(f"{reservation} is {reservation.state}. Only one that is queued can be moved up.")
        save_changes(reservation, moved_up_at=now)
        audit.record(actor, "reservation.moved_up", reason, now, reservation)
        return reservation


def _checked(actor: User, reservation_id: int, reason: str) -> Reservation:
    reservation = access.get_reservation(actor, reservation_id)
    access.require_administrator(actor)
    if not 0 < len(reason.strip()) <= REASON_LENGTH:
        raise Invalid(f"Give a reason, of at most {REASON_LENGTH} characters.", field="reason")
    return reservation
