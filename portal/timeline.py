"""Feeds the planner from the database, and stores its forecasts. Call these under the host's lock."""

from dataclasses import replace
from datetime import datetime

from gpuadmin.availability import host_obstacle, in_service, vm_obstacle
from gpuadmin.locking import save_changes
from gpuadmin.models import Attachment, Gpu, Host, Vm
from portal.models import Reservation, State
from portal.planning.planner import Forecast, Plan, Request, plan
from portal.planning.pools import Card, Need

ABOUT_TO_START = "About to start."


def queued_on(host: Host) -> list[Reservation]:
    return list(Reservation.objects.filter(vm__host=host, state=State.QUEUED).with_details().order_by("pk"))


def need_of(reservation: Reservation) -> Need:
    failed = frozenset(attachment.gpu_id for attachment in reservation.failed_attachments.all())
    return Need(reservation.gpu_count, reservation.gpu_model, reservation.min_memory_gb, avoid=failed)


def card_of(gpu: Gpu, busy_until: datetime | None = None) -> Card:
    return Card(gpu.pk, gpu.model, gpu.memory_bytes, busy_until, gpu.cold_plug)


def is_on_offer(attachment: Attachment) -> bool:
    """Drained, and waiting to hear whether its VM is next."""
    return attachment.state == Attachment.State.DRAINED and attachment.keep_plugged


def plan_queue(host: Host, queued: list[Reservation], now: datetime) -> Plan:
    """A card that is on offer counts as free, though only its own VM can have it at once."""
    held = list(Attachment.objects.open().filter(gpu__host=host))
    cards = _cards_in_service(host, {attachment.gpu_id: attachment for attachment in held}, now)
    in_use = [attachment for attachment in held if not is_on_offer(attachment)]
    requests = []
    for reservation in queued:
        own = [attachment for attachment in in_use if attachment.vm_id == reservation.vm_id]
        obstacle = host_obstacle(host) or vm_obstacle(reservation.vm) or _own_gpus_obstacle(reservation.vm, own)
        need = need_of(reservation)
        # A restart would end the VM's other work, and a hot-plug needs a port.
        may_restart = not any(attachment.vm_id == reservation.vm_id for attachment in held)
        may_hot_plug = reservation.vm.ports is None or len(own) + need.count <= reservation.vm.ports
        ruled_out = {
            card.id for card in cards if not (may_restart if card.cold or reservation.vm.cold_plug else may_hot_plug)
        }
        if not obstacle and ruled_out and len(ruled_out) == len(cards):
            obstacle = f"Waiting for {reservation.vm.name} to give back a GPU." if own else _no_room(reservation)
        requests.append(
            Request(reservation.pk, replace(need, avoid=need.avoid | ruled_out), reservation.duration, obstacle)
        )
    return plan(now, cards, requests)


def store_forecasts(queued: list[Reservation], planned: Plan, now: datetime) -> bool:
    """Says whether any changed. One that can start, and has not yet, is at the head of the queue."""
    changed = False
    for reservation in queued:
        if reservation.state == State.QUEUED:
            forecast = planned.forecasts.get(reservation.pk) or Forecast(1, now, ABOUT_TO_START)
            changed |= save_changes(
                reservation,
                queue_position=forecast.position,
                estimated_start=forecast.estimated_start,
                reason=forecast.reason,
            )
    return changed


def _own_gpus_obstacle(vm: Vm, own: list[Attachment]) -> str:
    if any(attachment.state == Attachment.State.STUCK for attachment in own):
        return f"An earlier GPU is stuck in {vm.name}."
    if any(attachment.cold for attachment in own):
        return f"Waiting for {vm.name} to give back its GPU, for which it restarts."
    return ""


def _no_room(reservation: Reservation) -> str:
    return f"{reservation.vm.name} has too few spare PCIe ports. Ask an administrator to run `manage.py prepare_vm`."


def _cards_in_service(host: Host, attachments: dict[int, Attachment], now: datetime) -> list[Card]:
    holders = Reservation.objects.filter(vm__host=host, state__in=[State.ATTACHING, State.ACTIVE])
    ends = {
        attachment_id: end or now + duration
        for attachment_id, end, duration in holders.values_list("attachments", "end", "duration")
    }
    cards = []
    for gpu in filter(in_service, host.gpus.all()):
        attachment = attachments.get(gpu.pk)
        if attachment is None:
            if gpu.held_by_id is None:
                cards.append(card_of(gpu))
        elif is_on_offer(attachment):
            cards.append(card_of(gpu))
        elif attachment.state != Attachment.State.STUCK:
            cards.append(card_of(gpu, busy_until=ends.get(attachment.pk, now)))
    return cards
