"""Each person's part of the lab's recent GPU time."""

from collections import defaultdict
from datetime import datetime

from portal.models import RecentUse, Reservation, State
from portal.planning.order import Use, shares_of, weigh


def add_ended(reservation: Reservation, now: datetime) -> None:
    """Call once, as its charge becomes final."""
    if reservation.start is None or reservation.end is None:
        return
    total, _ = RecentUse.objects.select_for_update().get_or_create(user_id=reservation.user_id, defaults={"at": now})
    earlier = Use(total.gpu_seconds, total.at).as_of(now)
    total.gpu_seconds, total.at = earlier + weigh(reservation.start, reservation.end, reservation.gpu_count, now), now
    total.save()


def shares(now: datetime) -> dict[int, float]:
    """A booking counts in full from when it is made, so that booking is no way around the queue."""
    totals = RecentUse.objects.values_list("user_id", "gpu_seconds", "at")
    use = defaultdict(float, {user: Use(seconds, at).as_of(now) for user, seconds, at in totals})
    under_way = Reservation.objects.filter(state__in=[State.BOOKED, State.ATTACHING, State.ACTIVE]).order_by()
    for row in under_way.values_list("user_id", "gpu_count", "start", "booked_start", "duration", named=True):
        if row.booked_start is not None:
            use[row.user_id] += weigh(
                row.start or row.booked_start, row.booked_start + row.duration, row.gpu_count, now
            )
        elif row.start is not None:
            use[row.user_id] += weigh(row.start, now, row.gpu_count, now)
    return shares_of(use)
