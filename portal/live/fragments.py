"""The parts of the home page that change by themselves. The page and its socket render the same ones."""

from django.db.models import Case, When
from django.template.loader import render_to_string

from portal.models import LIVE_STATES, Notice, Reservation, State
from portal.overview import ROWS_SHOWN, Lab

RECENT_RESERVATIONS = RECENT_NOTICES = 5
DISPLAY_ORDER = [State.ACTIVE, State.ATTACHING, State.RELEASING, State.BOOKED, State.QUEUED]
BY_STATE = Case(*(When(state=state, then=rank) for rank, state in enumerate(DISPLAY_ORDER)))

# Name -> HTML.
Fragments = dict[str, str]


def shared(lab: Lab) -> Fragments:
    """What every member sees alike."""
    return {name: render_to_string(f"portal/live/{name}.html", {"lab": lab}) for name in ("gpus", "ahead")}


def personal(lab: Lab, user_id: int) -> Fragments:
    own = Reservation.objects.filter(user_id=user_id)
    # One query, so that none that changes its state meanwhile is missed or shown twice.
    open_ids = list(own.open().order_by(BY_STATE, "estimated_start", "pk").values_list("pk", flat=True))
    shown = own.with_details().in_bulk(open_ids[:ROWS_SHOWN])
    context = {
        "lab": lab,
        "user_id": user_id,
        "mine": [(shown[pk], lab.gpus_of(shown[pk])) for pk in open_ids[:ROWS_SHOWN]],
        "more": len(open_ids) - len(shown),
        "recent": own.ended().exclude(pk__in=shown).select_related("vm")[:RECENT_RESERVATIONS],
        "notices": _news(user_id),
        "alerts": lab.alerts if user_id in lab.administrator_ids else [],
        "queues": [host for host in lab.hosts if host.queue],
    }
    names = "alerts", "notices", "mine", "queue"
    return {name: render_to_string(f"portal/live/{name}.html", context) for name in names}


def _news(user_id: int) -> list[Notice]:
    """The latest about each reservation. A warning is no news once its reservation has ended or been extended."""
    unread = Notice.objects.filter(user_id=user_id, dismissed_at=None).select_related("reservation")[:ROWS_SHOWN]
    latest = {notice.reservation_id: notice for notice in reversed(unread)}
    return sorted(filter(_still_holds, latest.values()), key=lambda notice: -notice.pk)[:RECENT_NOTICES]


def _still_holds(notice: Notice) -> bool:
    reservation = notice.reservation
    if notice.kind in (Notice.Kind.REVOKED, Notice.Kind.FAILED):
        return True
    if notice.kind == Notice.Kind.DELAYED and reservation.state == State.BOOKED:
        return bool(reservation.reason) or notice.occasion.startswith(Notice.MOVED)
    if notice.kind in (Notice.Kind.STARTED, Notice.Kind.DELAYED):
        return reservation.state in LIVE_STATES
    return reservation.state == State.ACTIVE and bool(reservation.reason)
