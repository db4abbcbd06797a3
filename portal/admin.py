"""Django's admin, with every write sent through an action."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.auth.admin import UserAdmin
from django.contrib.auth.models import Group, User
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from knox.models import AuthToken

from gpuadmin.availability import gpu_obstacle, lacks_ports
from gpuadmin.models import Gpu, Host, Vm
from portal.access import signed_in_user
from portal.actions import accounts, hardware, policy, reservations, tokens
from portal.models import Alert, AuditEvent, Policy, Reservation
from portal.refusals import Refusal

admin.site.site_header = admin.site.site_title = "BioCloud administration"
admin.site.disable_action("delete_selected")
# `is_staff` grants everything, so groups of permissions would only mislead.
admin.site.unregister([AuthToken, Group, User])


def _changes(form: forms.ModelForm[Any]) -> dict[str, Any]:
    return {field: form.cleaned_data[field] for field in form.changed_data}


class RefusalAdmin(admin.ModelAdmin[Any]):
    """Shows an action's refusal on the page, and deletes nothing: records are kept."""

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        try:
            return super().changeform_view(request, *args, **kwargs)
        except Refusal as refusal:
            messages.error(request, str(refusal))
            return redirect(request.get_full_path())

    def has_delete_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return False


class ActionAdmin(RefusalAdmin):
    """Read-only, but for the fields in `editable`, which `save_model` must hand to an action."""

    editable: tuple[str, ...] = ()

    def get_readonly_fields(self, request: HttpRequest, obj: Model | None = None) -> list[str]:
        return [str(field) for field in self.fields or () if field not in self.editable]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return bool(self.editable) and super().has_change_permission(request, obj)


@admin.register(User)
class AccountAdmin(RefusalAdmin, UserAdmin[User]):
    list_display = ["username", "first_name", "last_name", "email", "is_active", "is_staff"]
    list_filter = ["is_active", "is_staff"]
    fieldsets = [
        (None, {"fields": ["username", "password", "first_name", "last_name", "email"]}),
        ("Access", {"fields": ["is_active", "is_staff"], "description": "Staff status makes an administrator."}),
    ]

    def save_model(self, request: HttpRequest, obj: User, form: forms.ModelForm[User], change: bool) -> None:
        accounts.save_account(signed_in_user(request), obj, form.changed_data, now=timezone.now())


@admin.register(Host)
class HostAdmin(ActionAdmin):
    """Hosts are added by `manage.py add_host`, since a libvirt URI can name a program to run."""

    fields = list_display = ("name", "uri", "state", "problem")


@admin.register(Gpu)
class GpuAdmin(ActionAdmin):
    list_display = ["__str__", "host", "enabled", "present", "held_by", "warning"]
    list_filter = ["host", "enabled"]
    list_select_related = ["host", "held_by"]
    editable = hardware.SETTINGS[Gpu]
    fields = [
        "host",
        "address",
        "model",
        "pci_id",
        "host_driver",
        "iommu_group",
        "warning",
        "reported_memory_bytes",
        *editable,
    ]
    actions = ["enable", "disable"]

    def warning(self, gpu: Gpu) -> str:
        if gpu.looks_like_console:
            return "This looks like the host's own console adapter."
        return f"Quarantined. {gpu.quarantine}" if gpu.quarantine else gpu_obstacle(gpu)

    def save_model(self, request: HttpRequest, obj: Gpu, form: forms.ModelForm[Gpu], change: bool) -> None:
        hardware.change_gpu(signed_in_user(request), obj, now=timezone.now(), **_changes(form))

    @admin.action(description="Enable the selected GPUs")
    def enable(self, request: HttpRequest, gpus: QuerySet[Gpu]) -> None:
        self._set_enabled(request, gpus, True)

    @admin.action(description="Disable the selected GPUs")
    def disable(self, request: HttpRequest, gpus: QuerySet[Gpu]) -> None:
        self._set_enabled(request, gpus, False)

    def _set_enabled(self, request: HttpRequest, gpus: QuerySet[Gpu], enabled: bool) -> None:
        for gpu in gpus:
            try:
                hardware.change_gpu(signed_in_user(request), gpu, enabled=enabled, now=timezone.now())
                messages.success(request, f"{gpu} is {'enabled' if enabled else 'disabled'}.")
            except Refusal as refusal:
                messages.error(request, str(refusal))


@admin.register(Vm)
class VmAdmin(ActionAdmin):
    list_display = ["name", "host", "owner", "state", "agent", "warning"]
    list_filter = ["host", "state"]
    list_select_related = ["host", "owner"]
    search_fields = ["name", "owner__username"]
    editable = hardware.SETTINGS[Vm]
    fields = ["name", "host", "uuid", "state", "agent", "ports", "warning", *editable]

    def save_model(self, request: HttpRequest, obj: Vm, form: forms.ModelForm[Vm], change: bool) -> None:
        hardware.change_vm(signed_in_user(request), obj, now=timezone.now(), **_changes(form))

    def warning(self, vm: Vm) -> str:
        return lacks_ports(vm)


@admin.register(Reservation)
class ReservationAdmin(ActionAdmin):
    list_display = ["id", "user", "vm", "vm__host", "gpu_count", "state", "start", "end", "reason"]
    list_filter = ["state", "vm__host"]
    list_select_related = ["user", "vm__host"]
    fields = ["user", "vm", "label", "duration", "gpu_count", "state", "reason", "start", "end", "gpus"]
    actions = ["release"]

    @admin.display(description="GPUs")
    def gpus(self, reservation: Reservation) -> str:
        return "\n".join(f"{held.gpu}: {held.state}. {held.problem}" for held in reservation.attachments.all())

    @admin.action(description="Release the selected reservations")
    def release(self, request: HttpRequest, selected: QuerySet[Reservation]) -> None:
        for reservation in selected:
            released = reservations.release(signed_in_user(request), reservation.pk, now=timezone.now())
            messages.success(request, f"{released} is {released.state}.")


@admin.register(Policy)
class PolicyAdmin(ActionAdmin):
    fields = editable = ("longest_reservation", "drain_grace", "stuck_after", "when_stuck", "stopped_vm_grace")
    list_display = ["__str__", *fields]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Policy]:
        return Policy.objects.filter(pk=Policy.current().pk)

    def save_model(self, request: HttpRequest, obj: Policy, form: forms.ModelForm[Policy], change: bool) -> None:
        policy.change_policy(signed_in_user(request), _changes(form), now=timezone.now())


@admin.register(Alert)
class AlertAdmin(ActionAdmin):
    fields = list_display = ("raised_at", "host", "message", "cleared_at")
    list_select_related = ["host"]


@admin.register(AuditEvent)
class AuditEventAdmin(ActionAdmin):
    fields = list_display = ("at", "actor", "action", "reservation", "detail")
    list_select_related = ["actor", "reservation"]
    search_fields = ["action", "detail", "actor__username"]


@admin.register(AuthToken)
class TokenAdmin(ActionAdmin):
    fields = list_display = ("token_key", "user", "created")
    list_select_related = ["user"]
    actions = ["revoke"]

    @admin.action(description="Revoke the selected tokens")
    def revoke(self, request: HttpRequest, selected: QuerySet[AuthToken]) -> None:
        for token in selected:
            tokens.revoke_token(signed_in_user(request), token, now=timezone.now())
            messages.success(request, f"The token {token.token_key}... is revoked.")
