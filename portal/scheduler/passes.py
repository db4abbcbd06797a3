"""One pass over one host: ends first, then starts, so that a card freed here is given out here."""

from dataclasses import dataclass
from datetime import datetime

from gpuadmin.availability import vm_obstacle
from gpuadmin.locking import announce_change, locked
from gpuadmin.models import Attachment, Host, Vm
from portal import timeline
from portal.actions import lifecycle
from portal.durations import describe_duration
from portal.models import Policy, Reservation, State


@dataclass(frozen=True)
class Passed:
    """There is nothing more to do until the host leaves this revision, or until the deadline."""

    at: datetime
    revision: int
    deadline: datetime | None


def run_pass(host_id: int, now: datetime) -> Passed:
    with locked(host_id) as host:
        policy = Policy.current()
        reservations = list(Reservation.objects.open().filter(vm__host=host).with_details().order_by("pk"))
        states_before = [reservation.state for reservation in reservations]
        for reservation in reservations:
            _advance(reservation, host, policy, now)
        queued = [reservation for reservation in reservations if reservation.state == State.QUEUED]
        forecasts_changed = bool(queued) and _start_what_can(host, queued, now)
        if forecasts_changed or states_before != [reservation.state for reservation in reservations]:
            announce_change(host)
    deadlines = (deadline for reservation in reservations for deadline in _deadlines(reservation, policy))
    return Passed(now, host.revision, min((deadline for deadline in deadlines if deadline > now), default=None))


def _advance(reservation: Reservation, host: Host, policy: Policy, now: datetime) -> None:
    attachments = list(reservation.attachments.all())
    if reservation.state == State.RELEASING:
        if _all_are(Attachment.State.DETACHED, attachments):
            lifecycle.close(reservation, now)
    elif reason := _reason_to_end(reservation, host, policy, now):
        lifecycle.end(reservation, reason, now)
    elif reservation.vm.state == Vm.State.MISSING and reservation.state != State.ACTIVE:
        lifecycle.end(reservation, vm_obstacle(reservation.vm), now, failed=True)
    elif reservation.state == State.ATTACHING and (obstacle := _passing_obstacle(reservation, attachments)):
        lifecycle.requeue(reservation, obstacle, now)
    elif failures := [attachment for attachment in attachments if attachment.state == Attachment.State.FAILED]:
        lifecycle.end(reservation, failures[0].problem, now, failed=True)
    elif reservation.state == State.ATTACHING and host.reachable and _all_are(Attachment.State.ATTACHED, attachments):
        lifecycle.activate(reservation, now)


def _all_are(state: Attachment.State, attachments: list[Attachment]) -> bool:
    return all(attachment.state == state for attachment in attachments)


def _reason_to_end(reservation: Reservation, host: Host, policy: Policy, now: datetime) -> str:
    vm = reservation.vm
    # What was allowed when it was asked for may not be any more.
    if not reservation.user.is_active:
        return f"The account of {reservation.user.username} was disabled."
    if vm.owner_id != reservation.user_id:
        return f"{vm.name} no longer belongs to {reservation.user.username}."
    if reservation.state != State.ACTIVE:
        return ""
    if reservation.end is not None and now >= reservation.end:
        return "Its time was up."
    # On a host that we cannot see, the VM may have started again.
    if host.reachable and any(now >= deadline for deadline in _replug_deadlines(reservation, policy)):
        return f"It was without its GPU for {describe_duration(policy.stopped_vm_grace)}. {vm_obstacle(vm)}".strip()
    return ""


def _passing_obstacle(reservation: Reservation, attachments: list[Attachment]) -> str:
    """What interrupts an attach through no fault of the request, so that it should wait again."""
    for attachment in attachments:
        gpu = attachment.gpu
        if gpu.held_by_id != reservation.vm_id and (gpu.held_by_id is not None or not (gpu.enabled and gpu.present)):
            return f"GPU {gpu.address} went out of service."
    if Attachment.objects.filter(vm=reservation.vm, state=Attachment.State.STUCK).exists():
        return f"An earlier GPU is stuck in {reservation.vm.name}."
    return vm_obstacle(reservation.vm)


def _start_what_can(host: Host, queued: list[Reservation], now: datetime) -> bool:
    planned = timeline.plan_queue(host, queued, now)
    for reservation in queued:
        if cards := planned.starts.get(reservation.pk):
            lifecycle.attach(reservation, host.gpus.filter(pk__in=cards), now)
    # A start counts by itself: one that was requeued in this pass ends it in the state that it began in.
    return timeline.store_forecasts(queued, planned, now) or bool(planned.starts)


def _deadlines(reservation: Reservation, policy: Policy) -> list[datetime]:
    if reservation.state != State.ACTIVE or reservation.end is None:
        return []
    return [reservation.end, *_replug_deadlines(reservation, policy)]


def _replug_deadlines(reservation: Reservation, policy: Policy) -> list[datetime]:
    """A VM that powers off loses its cards, and has this long to take them again."""
    lost = (held for held in reservation.attachments.all() if held.state == Attachment.State.ATTACHING)
    return [attachment.state_since + policy.stopped_vm_grace for attachment in lost]
