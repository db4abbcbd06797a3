"""Builds the demo. Its past is not written in: the real scheduler lives through it on a virtual clock."""

import shutil
from contextlib import closing
from datetime import datetime, timedelta

from django.conf import settings
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User
from django.db import transaction

from gpuadmin import telemetry
from gpuadmin.drivers.clock import VirtualClock
from gpuadmin.drivers.simulated.host import SimulatedHost
from gpuadmin.models import Gpu, Vm
from portal.actions import hardware
from portal.demo import cast
from portal.demo.colleagues import Colleagues, ask
from portal.overview import CHART_WINDOW
from portal.scheduler.virtual import VirtualScheduler

MEMBERS = cast.VISITORS + cast.COLLEAGUES
PAST_DAYS = 2


def is_seeded() -> bool:
    return User.objects.exists()


@transaction.atomic
def seed(now: datetime) -> None:
    # An attempt that was interrupted may have left GPUs in VMs.
    shutil.rmtree(settings.SIMULATOR_DIR, ignore_errors=True)
    clock = VirtualClock(now - timedelta(days=PAST_DAYS))
    with closing(VirtualScheduler(clock)) as scheduler:
        _build_hosts(clock.now())
        scheduler.settle()
        _enrol(clock.now())
        for day in range(PAST_DAYS):
            for number, member in enumerate(MEMBERS):
                ask(member, timedelta(minutes=45 + 35 * ((number + day) % 4)), clock)
            scheduler.advance(now - CHART_WINDOW - timedelta(days=PAST_DAYS - 1 - day) - clock.now())
        Colleagues(clock).step()
        while clock.now() + telemetry.INTERVAL < now:
            clock.sleep(telemetry.INTERVAL.total_seconds())
            scheduler.settle()


def _build_hosts(now: datetime) -> None:
    for name, uri in cast.HOSTS.items():
        with SimulatedHost(uri, settings.SIMULATOR_DIR).edit() as state:
            members = [member for member in MEMBERS if member.host == name]
            for vm, member in zip(state.vms.values(), members, strict=True):
                vm.name, vm.workload = member.vm_name, member.workload
        hardware.add_host(None, name, uri, now=now)


def _enrol(now: datetime) -> None:
    password = make_password(cast.PASSWORD)
    User.objects.create(username=cast.ADMINISTRATOR, password=password, is_staff=True)
    for member in MEMBERS:
        user = User.objects.create(username=member.username, password=password)
        hardware.change_vm(None, Vm.objects.get(name=member.vm_name), owner=user, now=now)
    for gpu in Gpu.objects.all():
        hardware.change_gpu(None, gpu, enabled=True, now=now)
