from django.db.models import QuerySet
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework import status
from rest_framework.decorators import action
from rest_framework.mixins import ListModelMixin
from rest_framework.request import Request
from rest_framework.response import Response

from portal.actions import notices
from portal.api import inputs, outputs, queries
from portal.api.plumbing import IsAdministrator, NewestFirst
from portal.api.views.base import BaseViewSet, LabViewSet
from portal.models import Alert, AuditEvent, Notice, Reservation


class TimelineViewSet(ListModelMixin, BaseViewSet[Reservation]):
    """Who holds, awaits or has booked a GPU, as every member may see it."""

    queryset = Reservation.objects.open().select_related("user", "vm")
    serializer_class = outputs.TimelineEntryOutput
    filters = queries.TimelineFilters


class NoticeViewSet(LabViewSet[Notice]):
    """Your own notices, newest first."""

    queryset = Notice.objects.none()
    serializer_class = outputs.NoticeOutput
    pagination_class = NewestFirst
    filters = queries.NoticeFilters

    def get_queryset(self) -> QuerySet[Notice]:
        return self.user.notices.all()

    @extend_schema(request=inputs.Dismissal, responses={204: None})
    @action(detail=False, methods=["post"])
    def dismiss(self, request: Request) -> Response:
        """Takes them off your home page."""
        notices.dismiss(self.user, self.read_body(inputs.Dismissal)["up_to"], now=timezone.now())
        return Response(status=status.HTTP_204_NO_CONTENT)


class AlertViewSet(LabViewSet[Alert]):
    """For administrators: what needs or needed them, newest first."""

    queryset = Alert.objects.all()
    serializer_class = outputs.AlertOutput
    permission_classes = [IsAdministrator]
    pagination_class = NewestFirst
    filters = queries.AlertFilters


class AuditViewSet(LabViewSet[AuditEvent]):
    """For administrators: who did what, newest first."""

    queryset = AuditEvent.objects.select_related("actor")
    serializer_class = outputs.AuditEventOutput
    permission_classes = [IsAdministrator]
    pagination_class = NewestFirst
    filters = queries.AuditFilters
