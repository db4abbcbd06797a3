"""One pass over one host: ends first, then starts, so that a card freed here is given out here."""

from dataclasses import dataclass
from datetime import datetime

from gpuadmin.attachments import set_remedy
from gpuadmin.availability import in_service, vm_obstacle
from gpuadmin.locking import announce_change, locked
from gpuadmin.models import Attachment, Host, Vm
from portal import timeline
from portal.actions import faults, lifecycle
from portal.durations import describe_duration
from portal.models import Policy, Reservation, State
from portal.scheduler.alerts import update_alerts
from portal.scheduler.starts import start_what_can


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
        held = list(Attachment.objects.open().filter(gpu__host=host).select_related("gpu", "vm"))
        stuck = [attachment for attachment in held if attachment.state == Attachment.State.STUCK]
        changed = False
        for reservation in reservations:
            state_before = reservation.state
            _advance(reservation, host, policy, stuck, now)
            changed |= reservation.state != state_before
        on_offer = list(filter(timeline.is_on_offer, held))
        changed |= start_what_can(host, reservations, on_offer, now)
        for attachment in stuck:
            changed |= set_remedy(attachment, policy.when_stuck)
        if update_alerts(host, held, now) or changed:
            announce_change(host)
    if on_offer:
        # A card that passed on within its VM has left its last reservation, which can now be closed.
        return run_pass(host_id, now)
    deadlines = (deadline for reservation in reservations for deadline in _deadlines(reservation, policy))
    return Passed(now, host.revision, min((deadline for deadline in deadlines if deadline > now), default=None))


def _advance(reservation: Reservation, host: Host, policy: Policy, stuck: list[Attachment], now: datetime) -> None:
    attachments = list(reservation.attachments.all())
    if reservation.state == State.RELEASING:
        if _all_are(Attachment.State.DETACHED, attachments):
            lifecycle.close(reservation, now)
    elif reason := _reason_to_end(reservation, host, policy, now):
        lifecycle.end(reservation, reason, now)
    elif reservation.vm.state == Vm.State.MISSING and reservation.state != State.ACTIVE:
        lifecycle.end(reservation, vm_obstacle(reservation.vm), now, failed=True)
    elif reservation.state == State.ATTACHING and (obstacle := _passing_obstacle(reservation, attachments, stuck)):
        lifecycle.requeue(reservation, obstacle, now)
    elif failed := [attachment for attachment in attachments if attachment.state == Attachment.State.FAILED]:
        faults.handle_failure(reservation, failed, now)
    elif reservation.state == State.ATTACHING and host.reachable and _all_are(Attachment.State.ATTACHED, attachments):
        lifecycle.activate(reservation, now)
        faults.blame_cards_that_were_replaced(reservation, now)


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


def _passing_obstacle(reservation: Reservation, attachments: list[Attachment], stuck: list[Attachment]) -> str:
    """What interrupts an attach through no fault of the request, so that it should wait again."""
    vm = reservation.vm
    for gpu in (attachment.gpu for attachment in attachments):
        if gpu.held_by_id != vm.pk and (gpu.held_by_id is not None or not in_service(gpu)):
            return f"GPU {gpu.address} went out of service."
    if any(attachment.vm_id == vm.pk for attachment in stuck):
        return f"An earlier GPU is stuck in {vm.name}."
    # While we restart it, a VM is off and its agent is silent because of us.
    is_cold = any(attachment.cold for attachment in attachments)
    we_restart_it = is_cold and (vm.start_owed_since is not None or vm.state == Vm.State.RUNNING)
    return "" if we_restart_it else vm_obstacle(vm)


def _deadlines(reservation: Reservation, policy: Policy) -> list[datetime]:
    if reservation.state != State.ACTIVE or reservation.end is None:
        return []
    return [reservation.end, *_replug_deadlines(reservation, policy)]


def _replug_deadlines(reservation: Reservation, policy: Policy) -> list[datetime]:
    """A VM that powers off loses its cards, and has this long to take them again."""
    lost = (held for held in reservation.attachments.all() if held.state == Attachment.State.ATTACHING)
    return [attachment.state_since + policy.stopped_vm_grace for attachment in lost]
