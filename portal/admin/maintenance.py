from typing import Any

from django import forms
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from gpuadmin.models import Gpu
from portal.access import signed_in_user
from portal.actions import maintenance
from portal.admin.base import ActionAdmin
from portal.models import MaintenanceWindow
from portal.refusals import Refusal
from portal.views.fields import MomentField


class GpuChoice(forms.ModelChoiceField[Gpu]):
    def label_from_instance(self, obj: Gpu) -> str:
        return f"{obj.host.name}: {obj}"


class WindowForm(forms.ModelForm[MaintenanceWindow]):
    gpu = GpuChoice(Gpu.objects.filter(present=True), label="GPU", required=False, empty_label="The whole host")
    start = MomentField()
    end = MomentField()

    class Meta:
        model = MaintenanceWindow
        fields = ["host", "gpu", "start", "end", "reason"]


@admin.register(MaintenanceWindow)
class MaintenanceWindowAdmin(ActionAdmin):
    fields = list_display = ("host", "gpu", "start", "end", "reason")
    actions = ["cancel"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return True

    def add_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        """Shows whom the window affects first. Only a second step schedules it."""
        form, impact = WindowForm(request.POST or None), None
        if form.is_valid():
            actor, now = signed_in_user(request), timezone.now()
            try:
                impact = maintenance.preview(actor, form.instance, now=now)
                if "confirm" in request.POST:
                    shown = [one.pk for one in impact.losses if str(one.pk) in request.POST.getlist("shown")]
                    maintenance.schedule(actor, form.instance, shown, now=now)
                    messages.success(request, f"{form.instance} is scheduled.")
                    return redirect("admin:portal_maintenancewindow_changelist")
            except Refusal as refusal:
                form.add_error(refusal.field, str(refusal))
        context = {"title": "Schedule maintenance", "form": form, "impact": impact}
        return render(
            request, "admin/portal/schedule_maintenance.html", self.admin_site.each_context(request) | context
        )

    @admin.action(description="Cancel the selected windows, or end them now")
    def cancel(self, request: HttpRequest, selected: QuerySet[MaintenanceWindow]) -> None:
        for window in selected:
            try:
                maintenance.cancel(signed_in_user(request), window, now=timezone.now())
                messages.success(request, f"{window} is cancelled.")
            except Refusal as refusal:
                messages.error(request, str(refusal))
