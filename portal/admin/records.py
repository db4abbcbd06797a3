from django.contrib import admin

from portal.admin.base import ActionAdmin
from portal.models import Alert, AuditEvent, Notice


@admin.register(Alert)
class AlertAdmin(ActionAdmin):
    fields = list_display = ("raised_at", "host", "message", "cleared_at")
    list_select_related = ["host"]


@admin.register(AuditEvent)
class AuditEventAdmin(ActionAdmin):
    fields = list_display = ("at", "actor", "action", "reservation", "detail")
    list_select_related = ["actor", "reservation"]
    search_fields = ["action", "detail", "actor__username"]


@admin.register(Notice)
class NoticeAdmin(ActionAdmin):
    fields = list_display = ("created_at", "user", "headline", "message", "mailed_at")
    list_filter = ["kind"]
    list_select_related = ["user"]
