"""The steps of a reservation's life. The caller holds the host's lock, and announces the change."""

from collections.abc import Iterable
from datetime import datetime

from django.contrib.auth.models import User

from gpuadmin import attachments
from gpuadmin.models import Gpu
from portal.actions import audit
from portal.models import TRANSITIONS, Policy, Reservation, State


def attach(reservation: Reservation, gpus: Iterable[Gpu], now: datetime) -> None:
    reservation.attachments.add(*(attachments.want(gpu, reservation.vm, now) for gpu in gpus))
    _enter(reservation, State.ATTACHING, "", now)


def activate(reservation: Reservation, now: datetime) -> None:
    reservation.start = now
    reservation.end = now + reservation.duration
    _enter(reservation, State.ACTIVE, "", now)


def requeue(reservation: Reservation, reason: str, now: datetime) -> None:
    """Gives back what was on its way in. The reservation keeps its place in the queue."""
    _release_gpus(reservation, now)
    reservation.attachments.clear()
    _enter(reservation, State.QUEUED, reason, now)


def end(
    reservation: Reservation, reason: str, now: datetime, *, actor: User | None = None, failed: bool = False
) -> None:
    """Ends a reservation that is queued, attaching or active."""
    began = reservation.state == State.ACTIVE
    outcome = State.FAILED if failed else State.FINISHED if began else State.CANCELLED
    if reservation.state == State.QUEUED:
        _enter(reservation, outcome, reason, now, actor)
        return
    _release_gpus(reservation, now)
    reservation.outcome = outcome
    if reservation.end is not None:
        # A drain that comes late, because the portal or the power was down, is not the user's doing.
        reservation.end = min(now, reservation.end)
    _enter(reservation, State.RELEASING, reason, now, actor)


def close(reservation: Reservation, now: datetime) -> None:
    """The last step, once all of a releasing reservation's GPUs have left its VM."""
    outcome, reservation.outcome = State(reservation.outcome), ""
    _enter(reservation, outcome, reservation.reason, now)


def _release_gpus(reservation: Reservation, now: datetime) -> None:
    policy = Policy.current()
    # Only a guess, since the scheduler decides. A wrong one costs a second drain, of a card that is already idle.
    is_next_itself = Reservation.objects.filter(vm=reservation.vm, state=State.QUEUED, queue_position=1).exists()
    attachments.release(
        reservation.attachments.all(),
        now,
        grace=policy.drain_grace,
        stuck_after=policy.stuck_after,
        keep_plugged=is_next_itself and reservation.state == State.ACTIVE,
    )


def _enter(reservation: Reservation, state: State, reason: str, now: datetime, actor: User | None = None) -> None:
    if state not in TRANSITIONS.get(reservation.state, ()):
        raise ValueError(f"{reservation} cannot go from {reservation.state} to {state}.")
    reservation.state = state
    reservation.reason = reason
    reservation.queue_position = reservation.estimated_start = None
    reservation.save()
    audit.record(actor, f"reservation.{state}", reason, now, reservation)
