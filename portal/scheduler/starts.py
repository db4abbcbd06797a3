"""The second half of a pass: gives out whatever the plan says can be had now."""

from datetime import datetime

from gpuadmin import attachments
from gpuadmin.models import Attachment, Host
from portal import timeline
from portal.actions import lifecycle
from portal.models import Reservation, State


def start_what_can(host: Host, queued: list[Reservation], on_offer: list[Attachment], now: datetime) -> bool:
    """Says whether anything changed. Each card on offer either passes on within its VM, or is told to leave."""
    changed = bool(on_offer)
    offers = {attachment.gpu_id: attachment for attachment in on_offer}
    while queued := [reservation for reservation in queued if reservation.state == State.QUEUED]:
        planned = timeline.plan_queue(host, queued, now)
        started_vms: set[int] = set()
        must_plan_again = False
        for reservation in queued:
            cards = planned.starts.get(reservation.pk, [])
            if elsewhere := [card for card in cards if card in offers and offers[card].vm_id != reservation.vm_id]:
                for card in elsewhere:
                    attachments.unplug_after_all(offers.pop(card))
                must_plan_again = True
            # What a VM has just been given decides what else it has room for.
            elif cards and reservation.vm_id in started_vms:
                must_plan_again = True
            elif cards:
                lifecycle.attach(reservation, host.gpus.filter(pk__in=cards), now)
                offers = {card: offer for card, offer in offers.items() if card not in cards}
                started_vms.add(reservation.vm_id)
                changed = True
            if must_plan_again:
                break
        else:
            changed |= timeline.store_forecasts(queued, planned, now)
            break
    for attachment in offers.values():
        attachments.unplug_after_all(attachment)
    return changed
