"""What the open pages are drawn from. Whatever several share, or that has not changed, is read and rendered once."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeVar

from django.db.models import Q
from django.template.loader import render_to_string
from django.utils import timezone
from django.utils.safestring import SafeString

from gpuadmin import telemetry
from gpuadmin.models import Host, Vm
from gpuadmin.stock import all_hosts
from portal.models import OPEN_STATES, Alert, Notice, Reservation, SchedulerHeartbeat
from portal.overview import HostOverview, Lab, look_at_hosts

# Name -> HTML.
Fragments = dict[str, str]
# What has happened within this time is part of a person's stamp.
LATELY = timedelta(seconds=30)
READINGS_SECONDS = 0.9 * telemetry.INTERVAL.total_seconds()

T = TypeVar("T")


class Frame(SafeString):
    """A fragment whose parts are fragments too. It is sent again only when its `outline` changes."""

    outline: Hashable


class Kept(NamedTuple):
    value: Any
    version: object
    made_at: float


class Look:
    """One look at the lab. It reuses what the `earlier` one kept.

    What has merely aged is renewed only in the first `spare_seconds`, so that a change never waits long behind it.
    """

    def __init__(self, now: datetime, earlier: "Look | None" = None, spare_seconds: float = math.inf) -> None:
        self.now = now
        # Fragments are kept apart by this.
        self.zone = timezone.get_current_timezone_name()
        self.hosts = {host.pk: host for host in all_hosts()}
        self.revisions = hash(tuple((host.pk, host.revision) for host in self.hosts.values()))
        self._earlier: dict[Hashable, Kept] = earlier._kept if earlier else {}
        self._kept: dict[Hashable, Kept] = {}
        self._is_lasting = spare_seconds < math.inf
        self._renews_until = time.monotonic() + spare_seconds

    def keep(self, key: Hashable, version: object, seconds: float, make: Callable[[], T]) -> T:
        """Made anew when its version differs, or when it is older than that."""
        kept = self._still_good(key, version, seconds) or self._store(key, version, make())
        value: T = kept.value
        return value

    def draw(self, key: Hashable, version: object, seconds: float, make: Callable[[], Fragments]) -> Fragments:
        return self.keep((key, self.zone), version, seconds, make)

    def keep_the_rest(self) -> None:
        """For one that is cut short. What it has not asked for would otherwise be forgotten."""
        self._kept = self._earlier | self._kept

    def last(self, key: Hashable) -> Any:
        """However old; None if there is none."""
        kept = self._earlier.get(key)
        return kept and kept.value

    def fragments(self, *names: str, **context: object) -> Fragments:
        return {name: render_to_string(f"portal/live/{name}.html", {"now": self.now, **context}) for name in names}

    def overviews(self, host_ids: Collection[int]) -> list[HostOverview]:
        hosts = [self.hosts[pk] for pk in host_ids]
        changed = [host for host in hosts if not self._is_of_revision(("host", host.pk), host.revision)]
        self._look_at(changed)
        for host in hosts:
            # One at a time, since the spare time may run out.
            if not self._still_good(("host", host.pk), host.revision, READINGS_SECONDS):
                self._look_at([host])
        return [self._kept["host", host.pk].value for host in hosts]

    @property
    def scheduler_is_running(self) -> bool:
        return self.keep("scheduler", None, 2, lambda: SchedulerHeartbeat.is_fresh(self.now))

    @property
    def lab(self) -> Lab:
        alerts = list(Alert.objects.filter(cleared_at=None).select_related("host"))
        return Lab(self.now, self.overviews(self.hosts), self.scheduler_is_running, alerts)

    def stamp_of(self, user_id: int) -> int | None:
        """Changes with that person's reservations, notices and VMs. A few queries serve everyone."""
        return self.keep("stamps", self.revisions, 1, self._read_stamps).get(user_id) if self._is_lasting else None

    def _read_stamps(self) -> dict[int, int]:
        since, stamps = self.now - LATELY, defaultdict[int, int](int)
        reservations = Reservation.objects.filter(Q(state__in=OPEN_STATES) | Q(ended_at__gt=since))
        notices = Notice.objects.filter(Q(created_at__gt=since) | Q(dismissed_at__gt=since))
        for rows in (
            reservations.values_list("user", "pk", "label", *Reservation.VERSIONED),
            notices.values_list("user", "pk", "dismissed_at"),
            Vm.objects.exclude(owner=None).values_list("owner", "pk", "name", "state", "host__state"),
        ):
            for row in rows.order_by():
                stamps[row[0]] ^= hash(row)
        return stamps

    def _look_at(self, hosts: list[Host]) -> None:
        for overview in look_at_hosts(hosts, self.now) if hosts else ():
            self._store(("host", overview.host.pk), overview.host.revision, overview)

    def _is_of_revision(self, key: Hashable, revision: int) -> bool:
        kept = self._kept.get(key) or self._earlier.get(key)
        return kept is not None and kept.version == revision

    def _still_good(self, key: Hashable, version: object, seconds: float) -> Kept | None:
        if (kept := self._kept.get(key)) and kept.version == version:
            return kept
        kept, now = self._earlier.get(key), time.monotonic()
        if kept is None or kept.version != version or kept.made_at + seconds < now < self._renews_until:
            return None
        self._kept[key] = kept
        return kept

    def _store(self, key: Hashable, version: object, value: object) -> Kept:
        kept = self._kept[key] = Kept(value, version, time.monotonic())
        return kept
