"""Gives out whatever the plan says can be had now."""

from gpuadmin import attachments
from gpuadmin.models import Attachment
from portal.actions import lifecycle
from portal.models import Reservation
from portal.planning.planner import Plan, plan
from portal.timeline.reading import Reading


def start_what_can(reading: Reading, planned: Plan, on_offer: list[Attachment]) -> tuple[Reading, Plan, set[int]]:
    """Returns the last plan and the ids that started. A card on offer passes on within its VM, or has to leave."""
    offers = {attachment.gpu_id: attachment for attachment in on_offer}
    started: set[int] = set()
    while not reading.standstill and not _carry_out(reading, planned, offers, started):
        reading = reading.again()
        planned = plan(reading.scene)
    for attachment in offers.values():
        attachments.unplug_after_all(attachment)
    return reading, planned, started


def _carry_out(reading: Reading, planned: Plan, offers: dict[int, Attachment], started: set[int]) -> bool:
    """Says whether it got to the end. If not, the plan no longer holds."""
    # VM id -> whether it has just been given a card for which it restarts.
    served: dict[int, bool] = {}
    for pk, cards in planned.starts.items():
        reservation = Reservation.objects.select_related("vm").get(pk=pk)
        vm, gpus = reservation.vm, [reading.gpus[card] for card in cards]
        if elsewhere := [card for card in cards if card in offers and offers[card].vm_id != vm.pk]:
            for card in elsewhere:
                attachments.unplug_after_all(offers.pop(card))
            return False
        restarts = vm.cold_plug or any(gpu.cold_plug for gpu in gpus)
        if vm.pk in served and (restarts or served[vm.pk] or reservation.booked_start):
            return False
        span = planned.timeline.spans.get(pk)
        lifecycle.attach(reservation, gpus, span.end if span else reading.now + reservation.duration, reading.now)
        for card in cards:
            offers.pop(card, None)
        served[vm.pk] = restarts
        started.add(pk)
    return True
