"""Which of a host's cards can serve a request."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

# Decimal, because a card sold as "16 GB" reports about 15 GiB, which is 16.1 GB.
BYTES_PER_GB = 10**9


@dataclass(frozen=True)
class Card:
    id: int
    model: str
    memory_bytes: int | None = None
    # None if the card is free. Otherwise when it should be, which may be overdue.
    busy_until: datetime | None = None
    # Taking it restarts the VM.
    cold: bool = False


@dataclass(frozen=True)
class Need:
    count: int = 1
    model: str = ""
    min_memory_gb: float | None = None
    # The ids of cards that it must not be given.
    avoid: frozenset[int] = frozenset()

    def accepts(self, card: Card) -> bool:
        if card.id in self.avoid:
            return False
        # Whole words, so that "A10" does not ask for an A100.
        if not _words(self.model) <= _words(card.model):
            return False
        return not self.min_memory_gb or (card.memory_bytes or 0) >= self.min_memory_gb * BYTES_PER_GB


def pools(cards: Iterable[Card], need: Need) -> list[list[Card]]:
    """The acceptable cards, grouped by model. All of a reservation's cards come from one group."""
    by_model = defaultdict(list)
    for card in filter(need.accepts, cards):
        by_model[card.model].append(card)
    return list(by_model.values())


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))
