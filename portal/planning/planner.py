"""Plans one host's queue, in order of arrival.

Each request in turn claims the cards that it could have soonest, for its whole duration. Later
requests see those cards as taken, so none can delay an earlier one. A request starts when all the
cards that it claims are free now; it never holds some while it waits for the rest.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from portal.planning.pools import Card, Need, pools


@dataclass(frozen=True)
class Request:
    id: int
    need: Need
    duration: timedelta
    # Why it cannot run at present, whatever is free.
    obstacle: str = ""


@dataclass(frozen=True)
class Forecast:
    position: int
    estimated_start: datetime | None
    reason: str


@dataclass
class Plan:
    # Request id -> the ids of the cards that it can have now.
    starts: dict[int, list[int]] = field(default_factory=dict)
    # Request id -> forecast, for every request that has to wait.
    forecasts: dict[int, Forecast] = field(default_factory=dict)


class Opening(NamedTuple):
    """When a card can next be had. Sorts soonest first, then free before overdue, then hot before cold."""

    at: datetime
    taken: bool
    cold: bool
    card: int


def plan(now: datetime, cards: Sequence[Card], requests: Iterable[Request]) -> Plan:
    """`requests` come oldest first."""
    openings = {
        card.id: Opening(max(now, card.busy_until or now), card.busy_until is not None, card.cold, card.id)
        for card in cards
    }
    waiters_for: dict[str, int] = dict.fromkeys((card.model for card in cards), 0)
    model_of = {card.id: card.model for card in cards}
    result = Plan()
    unable = {}
    for request in requests:
        claim = None if request.obstacle else _soonest_claim(request.need, cards, openings)
        if claim is None:
            unable[request.id] = request.obstacle or "Too few of the GPUs that it needs are in service."
            continue
        start = claim[-1].at
        if any(opening.taken for opening in claim):
            model = model_of[claim[0].card]
            reason = _reason(waiters_for[model], request.need.count)
            result.forecasts[request.id] = Forecast(len(result.forecasts) + 1, start, reason)
            waiters_for[model] += 1
        else:
            result.starts[request.id] = [opening.card for opening in claim]
        for opening in claim:
            openings[opening.card] = opening._replace(at=start + request.duration, taken=True)
    # These block no one, so they are shown last. Each regains its place as soon as it can run.
    for request_id, reason in unable.items():
        result.forecasts[request_id] = Forecast(len(result.forecasts) + 1, None, reason)
    return result


def _soonest_claim(need: Need, cards: Sequence[Card], openings: dict[int, Opening]) -> list[Opening] | None:
    claims = [
        sorted(openings[card.id] for card in pool)[: need.count]
        for pool in pools(cards, need)
        if len(pool) >= need.count
    ]
    return min(claims, key=lambda claim: claim[-1], default=None)


def _reason(ahead: int, count: int) -> str:
    if ahead:
        return f"Behind {ahead} request{'s' if ahead > 1 else ''}."
    return "Waiting for a GPU to come free." if count == 1 else f"Waiting for {count} GPUs to be free at once."
