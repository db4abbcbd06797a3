"""How long a reservation that has its cards may keep them."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import NamedTuple

from portal.planning.limits import Limit
from portal.planning.planner import plan
from portal.planning.scene import Booking, Hold, Scene
from portal.planning.supply import Supply
from portal.planning.timeline import Timeline

SHORTEST_STEP = timedelta(minutes=15)
LONGEST_STEP = timedelta(hours=4)


class Barrier(Enum):
    OUT_OF_SERVICE = auto()
    MAINTENANCE = auto()
    BOOKING = auto()
    WAITER = auto()


class Room(NamedTuple):
    """How late a hold could end, and what stands in its way then."""

    until: datetime
    barrier: Barrier | Limit


def room_for(timeline: Timeline, hold: Hold) -> Room:
    """On the timeline of a whole plan, this delays no booking and no waiter."""
    end, count = max(hold.end, timeline.scene.now), len(hold.cards)
    supply = _supply_of(timeline, hold)
    if supply is None:
        return Room(end, Barrier.OUT_OF_SERVICE)
    rooms = [
        Room(max(end, hold.closing), Barrier.MAINTENANCE),
        Room(supply.keepable_until(supply.promised, end, hold.cards), Barrier.BOOKING),
        Room(supply.keepable_until(supply.planned, end, hold.cards), Barrier.WAITER),
        *(Room(timeline.ledger(limit).lasts_until(end, count), limit) for limit in hold.limits),
    ]
    return min(rooms, key=lambda room: room.until)


def room_after(timeline: Timeline, booking: Booking, limits: Sequence[Limit]) -> Room:
    """The same for one that has not begun."""
    end, count = booking.end, booking.need.count
    supply = timeline.supplies.get(booking.pool)
    if supply is None or booking.id not in timeline.spans:
        return Room(end, Barrier.OUT_OF_SERVICE)
    start = timeline.spans[booking.id].start
    closings = sorted(card.next_maintenance(start) for card in supply.cards if booking.need.accepts(card))
    rooms = [
        Room(max(end, closings[-count]), Barrier.MAINTENANCE),
        Room(supply.promised.lasts_until(end, count), Barrier.BOOKING),
        Room(supply.planned.lasts_until(end, count), Barrier.WAITER),
        *(Room(timeline.ledger(limit).lasts_until(end, count), limit) for limit in limits),
    ]
    return min(rooms, key=lambda room: room.until)


def extend(timeline: Timeline, hold: Hold, until: datetime) -> None:
    """So that the same room is not granted to another."""
    start = max(hold.end, timeline.scene.now)
    if supply := _supply_of(timeline, hold):
        supply.promise(start, until, len(hold.cards))
    timeline.count_against(hold.limits, start, until, len(hold.cards))


def automatic_step(held_for: timedelta) -> timedelta:
    return min(LONGEST_STEP, max(SHORTEST_STEP, timedelta(seconds=held_for.total_seconds() // 10)))


def early_drains(timeline: Timeline) -> dict[int, datetime]:
    """Hold id -> when its drain must begin, for those whose cards are needed too soon after their end."""
    scene, needed_at = timeline.scene, {}
    for hold in scene.holds:
        if hold.closing <= max(hold.end, scene.now) + scene.lead:
            needed_at[hold.id] = hold.closing
    pool_of = {booking.id: booking.pool for booking in scene.bookings}
    horizon = max([scene.now, *(hold.end for hold in scene.holds)]) + scene.lead
    for start, pool in sorted({(span.start, pool_of[one]) for one, span in timeline.spans.items()}):
        if start > horizon:
            break
        supply = timeline.supplies[pool]
        leaving = (hold for hold in scene.holds if start - scene.lead <= max(hold.end, scene.now) <= start)
        spare = supply.promised.free_at(start)
        # As many may run to their end as there are cards to spare. Those with the most to lose come first.
        for hold in sorted(leaving, key=lambda hold: hold.end, reverse=True):
            if _supply_of(timeline, hold) is supply and hold.id not in needed_at:
                if len(hold.cards) <= spare:
                    spare -= len(hold.cards)
                else:
                    needed_at[hold.id] = start
    # A very short reservation keeps at least half of its time.
    return {
        hold.id: max(needed_at[hold.id] - scene.lead, hold.start + (min(hold.end, needed_at[hold.id]) - hold.start) / 2)
        for hold in scene.holds
        if hold.id in needed_at
    }


def worth_reclaiming(scene: Scene, idle: Sequence[Hold]) -> set[int]:
    """The ids of those idle holds whose end would let someone start now. The later ones are spared first."""
    held = {card for hold in scene.holds for card in hold.cards}

    def starts_without(ended: Sequence[Hold]) -> set[int]:
        kept = held.difference(*(hold.cards for hold in ended))
        # A card that is already on its way out counts as free, so that none is taken in its stead.
        cards = [card if card.id in kept else replace(card, busy_until=None) for card in scene.cards]
        trial = replace(scene, cards=cards, without=frozenset(hold.id for hold in ended))
        return set(plan(trial, only_starts=True).starts)

    anyway, needed = starts_without([]), list(idle)
    gained = len(starts_without(needed) - anyway)
    if not gained:
        return set()
    for hold in reversed(idle):
        others = [other for other in needed if other is not hold]
        if others and len(starts_without(others) - anyway) >= gained:
            needed = others
    return {hold.id for hold in needed}


def _supply_of(timeline: Timeline, hold: Hold) -> Supply | None:
    wanted = set(hold.cards)
    return next((one for one in timeline.supplies.values() if wanted <= {card.id for card in one.cards}), None)
