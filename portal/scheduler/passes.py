"""One pass over one host: warnings and ends first, then starts, so that a card freed here is given out here."""

from dataclasses import dataclass
from datetime import datetime

from gpuadmin.attachments import set_remedy
from gpuadmin.locking import announce_change, locked
from gpuadmin.models import Attachment
from portal.models import Policy
from portal.planning.planner import plan
from portal.scheduler import leases, progress, tenure, waiting
from portal.scheduler.alerts import update_alerts
from portal.scheduler.starts import start_what_can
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
        reading = Reading(host, Policy.current(), now)
        changed = progress.advance_all(reading)
        if leases.end_lapsed(reading, awake_since):
            changed, reading = True, reading.again()
        if waiting.dismiss_hopeless(reading):
            changed, reading = True, reading.again()
        planned = plan(reading.scene)
        while tenure.end_or_extend(reading, planned, awake_since):
            changed, reading = True, reading.again()
            planned = plan(reading.scene)
        changed |= tenure.warn(reading, planned)

        any_on_offer = any(map(is_on_offer, reading.stock.attachments))
        reading, planned, started = start_what_can(reading, planned)
        changed |= bool(started) | any_on_offer | waiting.keep_informed(reading, planned, started)
        for attachment in reading.stock.attachments:
            if attachment.state == Attachment.State.STUCK:
                changed |= set_remedy(attachment, reading.policy.when_stuck)
        if update_alerts(reading.stock, waiting.broken_promises(reading, planned), now) or changed:
            announce_change(host)
    if any_on_offer:
        # A card that passed on within its VM has left its last reservation, which can now be closed.
        return run_pass(host_id, now, awake_since)
    deadlines = [*progress.deadlines(reading), *tenure.deadlines(reading), *waiting.deadlines(reading, planned)]
    deadlines += leases.deadlines(reading, awake_since)
    return Passed(now, host.revision, min((deadline for deadline in deadlines if deadline > now), default=None))
