import pytest

from gpuadmin.drivers.interface import Power
from portal.actions import hardware, reservations
from tests.support.lab import attachment_of, fresh


def vm1(lab):
    vm = lab.hardware.read().vm_named("vm1")
    return vm.power, vm.boots, len(vm.devices)


def make_cold(lab, what="VM"):
    if what == "VM":
        hardware.change_vm(lab.admin, lab.vm(lab.alice), cold_plug=True, now=lab.now)
    else:
        hardware.change_gpu(lab.admin, lab.gpu().gpu, cold_plug=True, now=lab.now)


def pass_time(lab, seconds=30):
    for _ in range(seconds // 5):
        lab.wait(seconds=5)


@pytest.mark.parametrize("what", ["VM", "GPU"])
def test_the_vm_restarts_to_take_the_card_and_again_to_give_it_back(lab, what):
    make_cold(lab, what)
    with lab.guest(lab.alice) as vm:
        vm.ports, vm.ignores_unplug = 0, True
    reservation = lab.reserve(lab.alice)
    pass_time(lab, 5)
    assert (fresh(reservation).state, vm1(lab)) == ("active", (Power.RUNNING, 2, 1))
    lab.release(reservation)
    assert (fresh(reservation).state, vm1(lab)) == ("finished", (Power.RUNNING, 3, 0))

    with lab.guest(lab.alice) as vm:
        vm.set_power(Power.STOPPED)
    pass_time(lab)
    assert vm1(lab)[0] is Power.STOPPED


@pytest.mark.parametrize("steps", range(6))
@pytest.mark.parametrize("cancelled", [False, True])
def test_neither_a_crash_nor_a_cancellation_leaves_the_vm_off(lab, steps, cancelled):
    make_cold(lab)
    reservation = lab.ask(lab.alice)
    for _ in range(steps):
        lab.scheduler.step()
    if cancelled:
        reservations.release(lab.alice, reservation.pk, now=lab.now)
    lab.restart()
    pass_time(lab, 10)
    power, _, cards = vm1(lab)
    assert (power, cards, fresh(reservation).state == "active") == (Power.RUNNING, int(not cancelled), not cancelled)


def test_a_guest_that_will_not_shut_down_fails_its_request_and_is_started_if_it_does_late(lab):
    make_cold(lab)
    with lab.guest(lab.alice) as vm:
        vm.ignores_shutdown = True
    reservation = lab.reserve(lab.alice)
    lab.wait(minutes=5)
    assert (fresh(reservation).state, vm1(lab)) == ("failed", (Power.RUNNING, 1, 0))

    lab.wait(minutes=30)
    with lab.guest(lab.alice) as vm:
        vm.set_power(Power.STOPPED)
    assert vm1(lab) == (Power.RUNNING, 2, 0)


def test_a_slow_boot_is_not_held_against_the_card(lab):
    make_cold(lab)
    with lab.guest(lab.alice) as vm:
        vm.cannot_see_gpus = True
    reservation = lab.reserve(lab.alice)
    lab.wait(minutes=8)
    with lab.guest(lab.alice) as vm:
        vm.cannot_see_gpus = False
    lab.wait(seconds=1)
    assert (fresh(reservation).state, vm1(lab)) == ("active", (Power.RUNNING, 2, 1))


def test_a_restart_never_ends_another_reservations_work(make_lab):
    lab = make_lab(gpus=2)
    make_cold(lab, "GPU")
    hot, cold = lab.ask(lab.alice), lab.ask(lab.alice)
    pass_time(lab, 10)
    assert not attachment_of(hot).cold
    assert (fresh(hot).state, fresh(cold).state, vm1(lab)) == ("active", "queued", (Power.RUNNING, 1, 1))


def test_a_guest_that_ejects_one_of_two_cards_is_not_restarted_under_the_other(make_lab):
    lab = make_lab(gpus=2)
    make_cold(lab)
    lab.reserve(lab.alice, count=2)
    pass_time(lab, 5)
    with lab.guest(lab.alice) as vm:
        vm.devices.popitem()
    pass_time(lab)
    assert vm1(lab) == (Power.RUNNING, 2, 1)
