import pytest
from django.core import mail

from gpuadmin.drivers.interface import Power
from portal.actions import policy
from portal.models import Alert, SchedulerHeartbeat
from portal.scheduler.mailer import AlertMailer
from tests.support.lab import attachment_of, fresh


def get_stuck(lab):
    reservation = lab.reserve(lab.alice)
    with lab.guest(lab.alice) as vm:
        vm.stubborn_holder = "dorado"
    lab.release(reservation)
    lab.wait(minutes=3)
    return reservation


def power(lab):
    return lab.hardware.read().vm_named("vm1").power


def choose(lab, remedy):
    policy.change_policy(lab.admin, {"when_stuck": remedy}, now=lab.now)
    lab.wait(seconds=30)


def test_administrators_alone_are_alerted_with_the_holders_name_until_it_clears(lab, client):
    get_stuck(lab)
    SchedulerHeartbeat.beat(lab.now)
    for user, is_told in ((lab.admin, True), (lab.bob, False)):
        client.force_login(user)
        assert ("is stuck in vm1. Still in use by dorado" in client.get("/manage/").text) == is_told
        assert ("A GPU is stuck" in client.get("/").text) == is_told
    with lab.guest(lab.alice) as vm:
        vm.stubborn_holder = ""
    lab.wait(seconds=5)
    assert Alert.objects.get().cleared_at == lab.now


def test_an_alert_is_mailed_once_even_if_the_mail_server_is_down_at_first(lab, settings):
    settings.SENDS_MAIL = True
    lab.admin.email = "admin@lab.example"
    lab.admin.save()
    get_stuck(lab)
    lab.wait(seconds=30)
    working, settings.EMAIL_BACKEND = settings.EMAIL_BACKEND, "tests.support.dead_mail.Backend"
    AlertMailer(lab.clock).step()
    settings.EMAIL_BACKEND = working
    for _ in range(2):
        AlertMailer(lab.clock).step()
    (message,) = mail.outbox
    assert (message.to, "dorado" in message.body) == (["admin@lab.example"], True)


def test_by_default_the_vm_is_left_running(lab):
    get_stuck(lab)
    lab.wait(days=1)
    assert (power(lab), lab.gpu().state) == (Power.RUNNING, "stuck")


@pytest.mark.parametrize(("remedy", "freed"), [("shut_down", False), ("destroy", True)])
def test_only_destroy_frees_a_guest_that_will_not_shut_down(lab, remedy, freed):
    with lab.guest(lab.alice) as vm:
        vm.ignores_shutdown = True
    get_stuck(lab)
    choose(lab, remedy)
    assert (lab.gpu().state == "free", power(lab) is Power.STOPPED) == (freed, freed)


def test_a_shutdown_comes_only_once_the_card_is_stuck_and_the_vm_stays_off(lab):
    choose(lab, "shut_down")
    reservation = lab.reserve(lab.alice)
    with lab.guest(lab.alice) as vm:
        vm.stubborn_holder = "dorado"
    lab.release(reservation)
    lab.wait(seconds=149)
    assert power(lab) is Power.RUNNING
    lab.wait(hours=1)
    assert (fresh(reservation).state, power(lab)) == ("finished", Power.STOPPED)


def test_a_vm_is_never_stopped_while_it_has_another_reservations_gpu(make_lab):
    lab = make_lab(gpus=2)
    other = lab.reserve(lab.alice)
    choose(lab, "destroy")
    get_stuck(lab)
    assert (fresh(other).state, power(lab)) == ("active", Power.RUNNING)

    # That one gets its own grace, and its drain may free both.
    lab.release(other)
    lab.wait(seconds=149)
    assert power(lab) is Power.RUNNING


@pytest.mark.parametrize("outage", ["host", "portal"])
def test_time_out_of_sight_does_not_make_a_card_stuck(lab, outage):
    choose(lab, "destroy")
    reservation = lab.reserve(lab.alice)
    with lab.guest(lab.alice) as vm:
        vm.stubborn_holder = "dorado"
    lab.release(reservation)
    lab.set_reachable(False) if outage == "host" else lab.restart()
    lab.clock.sleep(600)
    lab.set_reachable(True)
    assert (lab.gpu().state, power(lab)) == ("detaching", Power.RUNNING)


@pytest.mark.parametrize("way_out", ["clearing", "stopping"])
def test_a_card_in_doubt_is_stuck_at_once_and_stays_so_until_it_is_cleared_or_its_vm_stops(lab, visit, way_out):
    alices, bobs = lab.reserve(lab.alice), lab.reserve(lab.bob)
    admin, clear = visit(lab.admin), f"/manage/attachments/{attachment_of(alices).pk}/clear/"
    assert "is not in doubt" in admin.post(clear, follow=True).text
    with lab.guest(lab.alice) as vm:
        vm.botches_unplug = True
    lab.release(alices)
    assert (lab.gpu().state, clear in admin.get("/manage/").text) == ("stuck", True)
    lab.restart()
    lab.wait(hours=1)
    assert (lab.gpu().state, fresh(bobs).state) == ("stuck", "queued")

    if way_out == "clearing":
        admin.post(clear)
    else:
        with lab.guest(lab.alice) as vm:
            vm.set_power(Power.STOPPED)
    lab.wait(seconds=5)
    assert (fresh(bobs).state, lab.cards_in_vms()) == ("active", {"vm2": 1})
