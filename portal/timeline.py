"""Feeds the planner from the database, and stores its forecasts. Call these under the host's lock."""

from datetime import datetime

from gpuadmin.availability import gpu_obstacle, host_obstacle, vm_obstacle
from gpuadmin.locking import save_changes
from gpuadmin.models import Attachment, Host
from portal.models import Reservation, State
from portal.planning.planner import Forecast, Plan, Request, plan
from portal.planning.pools import Card, Need

ABOUT_TO_START = "About to start."


def queued_on(host: Host) -> list[Reservation]:
    return list(Reservation.objects.filter(vm__host=host, state=State.QUEUED).select_related("vm").order_by("pk"))


def plan_queue(host: Host, queued: list[Reservation], now: datetime) -> Plan:
    attachments = {attachment.gpu_id: attachment for attachment in Attachment.objects.open().filter(gpu__host=host)}
    stuck_vms = {attachment.vm_id for attachment in attachments.values() if attachment.state == Attachment.State.STUCK}
    requests = []
    for reservation in queued:
        obstacle = host_obstacle(host) or vm_obstacle(reservation.vm)
        if not obstacle and reservation.vm_id in stuck_vms:
            obstacle = f"An earlier GPU is stuck in {reservation.vm.name}."
        need = Need(reservation.gpu_count, reservation.gpu_model, reservation.min_memory_gb)
        requests.append(Request(reservation.pk, need, reservation.duration, obstacle))
    return plan(now, _cards_in_service(host, attachments, now), requests)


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


def _cards_in_service(host: Host, attachments: dict[int, Attachment], now: datetime) -> list[Card]:
    holders = Reservation.objects.filter(vm__host=host, state__in=[State.ATTACHING, State.ACTIVE])
    ends = {
        attachment_id: end or now + duration
        for attachment_id, end, duration in holders.values_list("attachments", "end", "duration")
    }
    cards = []
    for gpu in host.gpus.filter(enabled=True, present=True):
        attachment = attachments.get(gpu.pk)
        if attachment is None:
            if gpu.held_by_id is None and not gpu_obstacle(gpu):
                cards.append(Card(gpu.pk, gpu.model, gpu.memory_bytes))
        elif attachment.state != Attachment.State.STUCK:
            cards.append(Card(gpu.pk, gpu.model, gpu.memory_bytes, busy_until=ends.get(attachment.pk, now)))
    return cards
