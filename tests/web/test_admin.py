from datetime import timedelta

from django.contrib import admin
from django.test import Client
from django.urls import reverse
from knox.models import AuthToken

from gpuadmin.models import Gpu
from portal.models import AuditEvent, Policy
from tests.support.lab import fresh


def test_every_page_opens_for_an_administrator_and_for_no_one_else(lab, visit, api):
    lab.reserve(lab.alice)
    api(lab.alice)
    lab.set_reachable(False)
    administrator, member = visit(lab.admin), visit(lab.alice)
    for model in admin.site._registry:
        name = f"admin:{model._meta.app_label}_{model._meta.model_name}"
        for url in (reverse(f"{name}_changelist"), reverse(f"{name}_change", args=[model.objects.first().pk])):
            assert (administrator.get(url).status_code, member.get(url).status_code) == (200, 302), url


def test_edits_go_through_the_actions_and_are_audited(lab, visit):
    client, vm, gpu = visit(lab.admin), lab.vm(lab.carol), lab.gpu().gpu
    AuditEvent.objects.all().delete()
    client.post(f"/admin/gpuadmin/vm/{vm.pk}/change/", {"owner": lab.bob.pk, "agentless": "on"})
    client.post(f"/admin/gpuadmin/gpu/{gpu.pk}/change/", {"known_memory_bytes": 5})
    limits = {"longest_reservation": "2 00:00:00", "drain_grace": "00:00:30", "stopped_vm_grace": "00:05:00"}
    client.post("/admin/portal/policy/1/change/", limits | {"stuck_after": "00:02:00", "when_stuck": "wait"})
    assert (fresh(vm).owner, fresh(vm).agentless, fresh(gpu).enabled, fresh(gpu).memory_bytes) == (
        lab.bob,
        True,
        False,
        5,
    )
    assert Policy.current().longest_reservation == timedelta(days=2)
    assert list(AuditEvent.objects.filter(actor=lab.admin).order_by("pk").values_list("action", flat=True)) == [
        *["vm.changed"] * 2,
        *["gpu.changed"] * 2,
        "policy.changed",
    ]


def test_a_refusal_is_shown_and_changes_nothing(lab, visit):
    Gpu.objects.update(enabled=False, iommu_group=None)
    gpu, client = lab.gpu().gpu, visit(lab.admin)
    by_form = client.post(
        f"/admin/gpuadmin/gpu/{gpu.pk}/change/", {"enabled": "on", "known_memory_bytes": 5}, follow=True
    )
    by_list = client.post("/admin/gpuadmin/gpu/", {"action": "enable", "_selected_action": gpu.pk}, follow=True)
    for response in (by_form, by_list):
        assert '<li class="error">The host has no IOMMU' in response.text
    assert (fresh(gpu).enabled, fresh(gpu).memory_bytes) == (False, gpu.memory_bytes)


def test_a_reservation_can_be_released_but_not_edited_or_deleted(lab, visit):
    reservation, client = lab.reserve(lab.alice), visit(lab.admin)
    for verb in ("change", "delete"):
        assert client.post(f"/admin/portal/reservation/{reservation.pk}/{verb}/", {"post": "yes"}).status_code == 403
    client.post("/admin/portal/reservation/", {"action": "release", "_selected_action": reservation.pk})
    lab.settle()
    assert (fresh(reservation).state, lab.cards_in_vms()) == ("finished", {})


def test_a_revoked_token_stops_working(lab, visit, api):
    alice = api(lab.alice)
    visit(lab.admin).post(
        "/admin/knox/authtoken/", {"action": "revoke", "_selected_action": AuthToken.objects.get().pk}
    )
    assert alice("GET", "gpus/").status_code == 401


def test_an_administrator_adds_and_disables_people_but_cannot_lock_themselves_out(lab, visit):
    client, password = visit(lab.admin), "a-password-for-tests"
    client.post("/admin/auth/user/add/", {"username": "dave", "password1": password, "password2": password})
    assert Client().login(username="dave", password=password)

    reservation = lab.reserve(lab.alice)
    client.post(f"/admin/auth/user/{lab.alice.pk}/change/", {"username": "alice"})
    lab.wait(seconds=30)
    assert (fresh(reservation).state, fresh(reservation).reason) == ("finished", "The account of alice was disabled.")

    refused = client.post(f"/admin/auth/user/{lab.admin.pk}/change/", {"username": "admin"}, follow=True)
    assert "You would lock yourself out." in refused.text
    assert fresh(lab.admin).is_staff
    assert AuditEvent.objects.filter(action__startswith="account.").count() == 2
