"""Keeps the demo lively: whenever a colleague has no reservation, they soon ask for another."""

import random
from contextlib import suppress
from datetime import timedelta

from django.contrib.auth.models import User

from gpuadmin.drivers.clock import Clock
from portal.actions import reservations
from portal.demo.cast import COLLEAGUES, Member
from portal.models import Reservation
from portal.planning.pools import Need
from portal.refusals import Refusal

PAUSE_SECONDS = 15


class Colleagues:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._random = random.Random(0)

    def step(self) -> float:
        busy = set(Reservation.objects.open().values_list("user__username", flat=True))
        for member in COLLEAGUES:
            if member.username not in busy:
                ask(member, timedelta(minutes=self._random.randint(4, 12)), self._clock)
        return PAUSE_SECONDS

    def close(self) -> None:
        """Their reservations carry on, as anyone's would."""


def ask(member: Member, duration: timedelta, clock: Clock) -> None:
    # A visitor may have rearranged the lab from the admin pages.
    user = User.objects.filter(username=member.username, is_active=True).first()
    if user is not None and (vm := user.vms.first()):
        with suppress(Refusal):
            reservations.reserve(
                user,
                vm.pk,
                duration,
                need=Need(member.gpu_count),
                label=member.label,
                auto_extend=False,
                now=clock.now(),
            )
