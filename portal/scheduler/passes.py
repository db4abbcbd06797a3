"""One pass over one host: warnings and ends first, then starts, so that a card freed here is given out here."""

from dataclasses import dataclass
from datetime import datetime

from gpuadmin.attachments import set_remedy
from gpuadmin.locking import announce_change, locked
from gpuadmin.models import Attachment
from portal.models import HOLDING_STATES, Policy, Reservation, State
from portal.planning.planner import plan
from portal.scheduler import progress, waiting
from portal.scheduler.alerts import update_alerts
from portal.scheduler.starts import start_what_can
from portal.scheduler.tenure import Tenure
from portal.timeline.reading import Reading, is_on_offer


@dataclass(frozen=True)
class Passed:
    """There is nothing more to do until the host leaves this revision, or until the deadline."""

    at: datetime
    revision: int
    deadline: datetime | None


def run_pass(host_id: int, now: datetime, awake_since: datetime) -> Passed:
    """`awake_since` is when this scheduler began to listen to the hosts."""
    with locked(host_id) as host:
        policy = Policy.current()
        on_host = Reservation.objects.filter(vm__host=host).order_by("pk")
        begun = list(on_host.filter(state__in=[*HOLDING_STATES, State.RELEASING]).with_details())
        held = list(Attachment.objects.open().filter(gpu__host=host).select_related("gpu", "vm"))
        stuck = [attachment for attachment in held if attachment.state == Attachment.State.STUCK]
        changed = progress.advance_all(begun, host, policy, stuck, now)

        reading = Reading(host, policy, now)
        if waiting.dismiss_hopeless(reading):
            changed, reading = True, reading.again()
        planned = plan(reading.scene)
        tenure = Tenure(begun, awake_since)
        while tenure.end_or_extend(reading, planned):
            changed, reading = True, reading.again()
            planned = plan(reading.scene)
        changed |= tenure.warn(reading, planned)

        on_offer = list(filter(is_on_offer, held))
        reading, planned, started = start_what_can(reading, planned, on_offer)
        changed |= bool(started or on_offer) | waiting.keep_informed(reading, planned, started)
        for attachment in stuck:
            changed |= set_remedy(attachment, policy.when_stuck)
        if update_alerts(host, held, waiting.broken_promises(reading, planned), now) or changed:
            announce_change(host)
    if on_offer:
        # A card that passed on within its VM has left its last reservation, which can now be closed.
        return run_pass(host_id, now, awake_since)
    deadlines = [*progress.deadlines(begun, policy), *tenure.deadlines(reading), *waiting.deadlines(reading, planned)]
    return Passed(now, host.revision, min((deadline for deadline in deadlines if deadline > now), default=None))
