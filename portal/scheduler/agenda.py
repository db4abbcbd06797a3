"""Decides which hosts need a pass: those that have changed, and those with a deadline due."""

import logging
import math
from collections.abc import Iterable
from datetime import datetime, timedelta

from gpuadmin.connections import OUTAGES
from gpuadmin.drivers.clock import Clock
from gpuadmin.models import Host
from portal.scheduler.passes import Passed, run_pass

# For what no change to a host announces, such as a disabled account or an overdue estimate.
LONGEST_PAUSE = timedelta(seconds=30)
RETRY_AFTER = timedelta(seconds=1)

logger = logging.getLogger(__name__)


class Agenda:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._passed: dict[int, Passed] = {}
        self._awake_since: datetime | None = None

    def run_due_passes(self, hosts: Iterable[Host]) -> list[int]:
        """Returns the ids of the hosts that have changed since the last call, by these passes or otherwise."""
        before, self._passed = self._passed, {}
        for host in hosts:
            last = before.get(host.pk)
            self._passed[host.pk] = self._pass(host) if last is None or self._is_due(host, last) else last
        return [
            host_id
            for host_id, passed in self._passed.items()
            if host_id not in before or before[host_id].revision != passed.revision
        ]

    def seconds_until_deadline(self) -> float:
        deadlines = [passed.deadline for passed in self._passed.values() if passed.deadline is not None]
        return (min(deadlines) - self._clock.now()).total_seconds() if deadlines else math.inf

    def _is_due(self, host: Host, last: Passed) -> bool:
        now = self._clock.now()
        deadline_has_come = last.deadline is not None and now >= last.deadline
        return last.revision != host.revision or deadline_has_come or now >= last.at + LONGEST_PAUSE

    def _pass(self, host: Host) -> Passed:
        now = self._clock.now()
        self._awake_since = self._awake_since or now
        try:
            return run_pass(host.pk, now, self._awake_since)
        except OUTAGES:
            # No one could be heard meanwhile, so leases start afresh.
            self._awake_since = None
            raise
        except Exception:
            # One host's bad row must not stop the others.
            logger.exception("The pass over %s failed, and will be tried again", host)
            return Passed(now, host.revision, now + RETRY_AFTER)
