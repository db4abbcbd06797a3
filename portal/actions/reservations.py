"""What users do: ask for GPUs, and give them back."""

from datetime import datetime, timedelta

from django.contrib.auth.models import User

from gpuadmin.availability import vm_obstacle
from gpuadmin.locking import announce_change, changing, locked
from gpuadmin.models import Host, Vm
from portal import access, timeline
from portal.actions import audit, lifecycle
from portal.durations import describe_duration
from portal.models import SHORTEST_RESERVATION, Policy, Reservation, State
from portal.planning.pools import Card, Need, pools
from portal.refusals import Conflict, Forbidden, Invalid

ONE_GPU = Need()


def reserve(
    user: User, vm_id: int, duration: timedelta, *, need: Need = ONE_GPU, label: str = "", now: datetime
) -> Reservation:
    """Joins the queue of the VM's host."""
    _check_duration(duration)
    with changing(access.get_vm(user, vm_id).host_id) as host:
        vm = access.get_vm(user, vm_id)
        _check_vm(user, vm, host)
        _check_need(need, host)
        _check_ports(need, vm, host)
        reservation = Reservation.objects.create(
            user=user,
            vm=vm,
            created_at=now,
            duration=duration,
            gpu_count=need.count,
            gpu_model=need.model,
            min_memory_gb=need.min_memory_gb,
            label=label,
        )
        detail = f"{need.count} GPU(s) in {vm.name} on {host.name} for {describe_duration(duration)}."
        audit.record(user, "reservation.requested", detail, now, reservation)
        # The scheduler would do this in a moment, but the answer should already carry a position.
        queued = timeline.queued_on(host)
        timeline.store_forecasts(queued, timeline.plan_queue(host, queued, now), now)
        return access.get_reservation(user, reservation.pk)


def release(actor: User, reservation_id: int, *, now: datetime) -> Reservation:
    """Ends a reservation, or cancels it if it has not begun. Safe to repeat."""
    with locked(access.get_reservation(actor, reservation_id).vm.host_id) as host:
        reservation = access.get_reservation(actor, reservation_id)
        if reservation.state in (State.QUEUED, State.ATTACHING, State.ACTIVE):
            verb = "Released" if reservation.state == State.ACTIVE else "Cancelled"
            lifecycle.end(reservation, f"{verb} by {actor.username}.", now, actor=actor)
            announce_change(host)
        return reservation


def _check_duration(duration: timedelta) -> None:
    if duration < SHORTEST_RESERVATION:
        raise Invalid(f"A reservation must last at least {describe_duration(SHORTEST_RESERVATION)}.", field="duration")
    longest = Policy.current().longest_reservation
    if duration > longest:
        raise Invalid(f"A reservation can last at most {describe_duration(longest)}.", field="duration")


def _check_vm(user: User, vm: Vm, host: Host) -> None:
    if vm.owner_id != user.pk:
        owner = vm.owner.username if vm.owner else "no one"
        raise Forbidden(f"{vm.name} belongs to {owner}. Only a VM's owner can reserve a GPU for it.", field="vm")
    if host.state == Host.State.UNREACHABLE:
        raise Conflict(
            f"{vm.name} is on the host {host.name}, which is unreachable. Try again later, or tell an administrator.",
            field="vm",
        )
    if vm.state == Vm.State.STOPPED and vm.start_owed_since is None:
        raise Conflict(f"{vm.name} is stopped. Start it, then ask again.", field="vm")
    if vm.state == Vm.State.MISSING:
        raise Conflict(vm_obstacle(vm), field="vm")


def _check_ports(need: Need, vm: Vm, host: Host) -> None:
    if vm.cold_plug or vm.ports is None or need.count <= vm.ports:
        return
    if not host.gpus.filter(enabled=True, present=True, cold_plug=True).exists():
        raise Conflict(
            f"{vm.name} has room for {vm.ports} GPU(s). "
            f"Ask an administrator to run `manage.py prepare_vm {vm.name} --gpus {need.count}`.",
            field="gpu_count" if vm.ports else "vm",
        )


def _check_need(need: Need, host: Host) -> None:
    """Refuses what this host could not give even if all its GPUs were free."""
    if need.count < 1:
        raise Invalid("Ask for at least 1 GPU.", field="gpu_count")
    cards = [Card(gpu.pk, gpu.model, gpu.memory_bytes) for gpu in host.gpus.filter(enabled=True, present=True)]
    if not cards:
        raise Conflict(f"The host {host.name} has no enabled GPU. Ask an administrator to enable one.", field="vm")
    if not pools(cards, Need(model=need.model)):
        models = ", ".join(sorted({card.model for card in cards}))
        raise Invalid(f"The host {host.name} has no {need.model!r}. It has: {models}.", field="gpu_model")
    largest = max(map(len, pools(cards, need)), default=0)
    if not largest:
        raise Invalid(
            f"The host {host.name} has no such GPU that is known to have {need.min_memory_gb:g} GB of memory.",
            field="min_memory_gb",
        )
    if need.count > largest:
        raise Invalid(
            f"You asked for {need.count} GPUs, but the host {host.name} can give at most {largest} of one model.",
            field="gpu_count",
        )
