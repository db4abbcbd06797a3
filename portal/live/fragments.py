"""The parts of the home page that change by themselves. The page and its socket render the same ones."""

from django.template.loader import render_to_string

from portal.models import Reservation, State
from portal.overview import Lab

RECENT_RESERVATIONS = 5
DISPLAY_ORDER = [State.ACTIVE, State.ATTACHING, State.RELEASING, State.QUEUED]

# Name -> HTML.
Fragments = dict[str, str]


def shared(lab: Lab) -> Fragments:
    """What every member sees alike."""
    return {"gpus": render_to_string("portal/live/gpus.html", {"lab": lab})}


def personal(lab: Lab, user_id: int) -> Fragments:
    mine = [reservation for reservation in lab.open_reservations if reservation.user_id == user_id]
    mine.sort(key=lambda reservation: DISPLAY_ORDER.index(State(reservation.state)))
    # One may have ended since the lab was read, and must not be shown twice.
    recent = Reservation.objects.ended().filter(user_id=user_id).exclude(pk__in=[one.pk for one in mine])
    context = {
        "lab": lab,
        "user_id": user_id,
        "mine": [(reservation, lab.gpus_of(reservation)) for reservation in mine],
        "recent": recent.select_related("vm")[:RECENT_RESERVATIONS],
        "alerts": lab.alerts if user_id in lab.administrator_ids else [],
        "queues": [host for host in lab.hosts if host.queue],
    }
    return {name: render_to_string(f"portal/live/{name}.html", context) for name in ("alerts", "mine", "queue")}
