"""A simulated lab that runs the real actions, scheduler and reconciler on a virtual clock."""

from contextlib import contextmanager
from datetime import timedelta

from django.conf import settings
from django.contrib.auth.models import User

from gpuadmin.drivers.simulated.host import SimulatedHost
from gpuadmin.models import Attachment, Vm
from portal.actions import hardware, reservations
from portal.overview import gpu_statuses
from portal.planning.pools import Need
from portal.scheduler.virtual import VirtualScheduler


class Lab:
    """Alice owns vm1, Bob vm2 and Carol vm3. Every GPU is enabled."""

    def __init__(self, clock, gpus=1, plug_ms=0, prepare=None):
        self.clock = clock
        self.admin = User.objects.create(username="admin", is_staff=True)
        self.alice, self.bob, self.carol = (User.objects.create(username=name) for name in ("alice", "bob", "carol"))
        uri = f"sim://lab?gpus={gpus}&vms=3&plug_ms={plug_ms}"
        self.hardware = SimulatedHost(uri, settings.SIMULATOR_DIR)
        if prepare:
            with self.hardware.edit() as state:
                prepare(state)
        self.host = hardware.add_host(self.admin, "lab", uri, now=self.now)
        self.scheduler = VirtualScheduler(clock)
        self.settle()
        for user, vm in zip((self.alice, self.bob, self.carol), self.host.vms.all(), strict=True):
            hardware.change_vm(self.admin, vm, owner=user, now=self.now)
        for gpu in self.host.gpus.all():
            hardware.change_gpu(self.admin, gpu, enabled=True, now=self.now)
        self.settle()

    @property
    def now(self):
        return self.clock.now()

    def settle(self):
        self.scheduler.settle()

    def wait(self, **duration):
        self.scheduler.advance(timedelta(**duration))

    def restart(self):
        """As after kill -9: all that was in memory is gone."""
        self.scheduler = VirtualScheduler(self.clock)

    def vm(self, user):
        return Vm.objects.get(owner=user)

    def ask(self, user, minutes=60, label="", **need):
        """Leaves the scheduler where it is."""
        duration = timedelta(minutes=minutes)
        return reservations.reserve(user, self.vm(user).pk, duration, need=Need(**need), label=label, now=self.now)

    def reserve(self, user, minutes=60, **options):
        reservation = self.ask(user, minutes, **options)
        self.settle()
        return fresh(reservation)

    def release(self, reservation):
        reservations.release(reservation.user, reservation.pk, now=self.now)
        self.settle()

    @contextmanager
    def guest(self, user):
        """Changes a simulated VM behind the portal's back, and lets the portal notice."""
        with self.hardware.edit() as state:
            yield state.vms[str(self.vm(user).uuid)]
        self.settle()

    def set_reachable(self, reachable):
        with self.hardware.edit() as state:
            state.reachable = reachable
        self.wait(seconds=5)

    def cards_in_vms(self):
        """What the hardware itself says: VM name -> how many GPUs it holds."""
        return {vm.name: len(vm.devices) for vm in self.hardware.read().vms.values() if vm.devices}

    def gpu(self, index=0):
        return gpu_statuses(self.host.gpus.select_related("host"), self.now)[index]


def fresh(row):
    return type(row).objects.get(pk=row.pk)


def attachment_of(reservation):
    return Attachment.objects.get(reservations=reservation)
