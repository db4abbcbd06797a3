from django.contrib import admin

from portal.admin.base import ActionAdmin
from portal.models import MaintenanceWindow


@admin.register(MaintenanceWindow)
class MaintenanceWindowAdmin(ActionAdmin):
    """They are scheduled on the dashboard, which first shows whom one affects."""

    fields = list_display = ("host", "gpu", "start", "end", "reason")
