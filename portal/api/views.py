from collections.abc import Sequence
from typing import Any, TypeVar

from django.contrib.auth.models import User
from django.db.models import Model, QuerySet
from django.utils import timezone
from rest_framework import status
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.reverse import reverse
from rest_framework.serializers import ListSerializer
from rest_framework.viewsets import ReadOnlyModelViewSet

from gpuadmin.models import Gpu, Host, Vm
from portal import access
from portal.actions import hardware, oversight, reservations
from portal.api import inputs, outputs
from portal.api.plumbing import ID, NewestFirst, read_json_object
from portal.models import Notice, Reservation
from portal.overview import gpu_statuses
from portal.planning.pools import Need
from portal.refusals import NotFound

Row = TypeVar("Row", bound=Model)

# Shared, because building its fields takes longer than the rest of a request.
RESERVATION_OUTPUT = outputs.ReservationOutput()


class LabViewSet(ReadOnlyModelViewSet[Row]):
    lookup_value_regex = ID

    @property
    def user(self) -> User:
        return access.signed_in_user(self.request)

    def get_object(self) -> Row:
        rows = self.get_queryset()
        row = rows.filter(pk=self.kwargs["pk"]).first()
        if row is None:
            raise NotFound(f"There is no {rows.model._meta.verbose_name} {self.kwargs['pk']} that you may see.")
        return row

    def read_body(self, shape: type[inputs.StrictInput]) -> dict[str, Any]:
        body = shape(data=read_json_object(self.request))
        body.is_valid(raise_exception=True)
        return dict(body.validated_data)


class HostViewSet(LabViewSet[Host]):
    queryset = Host.objects.all()
    serializer_class = outputs.HostOutput


class GpuViewSet(LabViewSet[Gpu]):
    queryset = Gpu.objects.select_related("host")

    def list(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        return self.get_paginated_response(_describe_gpus(self.paginate_queryset(self.get_queryset()) or []))

    def retrieve(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        return Response(_describe_gpus([self.get_object()])[0])

    def partial_update(self, request: Request, pk: str) -> Response:
        access.require_administrator(self.user)
        gpu, changes = self.get_object(), self.read_body(inputs.GpuChanges)
        hardware.change_gpu(self.user, gpu, now=timezone.now(), **changes)
        return self.retrieve(request)


class VmViewSet(LabViewSet[Vm]):
    serializer_class = outputs.VmOutput

    def get_queryset(self) -> QuerySet[Vm]:
        return access.visible_vms(self.user)

    def partial_update(self, request: Request, pk: str) -> Response:
        vm = self.get_object()
        access.require_administrator(self.user)
        hardware.change_vm(self.user, vm, now=timezone.now(), **self.read_body(inputs.VmChanges))
        return self.retrieve(request)


class ReservationViewSet(LabViewSet[Reservation]):
    serializer_class = outputs.ReservationOutput
    pagination_class = NewestFirst

    def get_queryset(self) -> QuerySet[Reservation]:
        return access.visible_reservations(self.user)

    def retrieve(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        return self._show(access.get_reservation(self.user, int(kwargs["pk"])))

    def create(self, request: Request) -> Response:
        asked = self.read_body(inputs.ReservationInput)
        reservation = reservations.reserve(
            self.user,
            asked["vm"],
            asked["duration"],
            start=asked["start"],
            auto_extend=asked["auto_extend"],
            need=Need(asked["gpu_count"], asked["gpu_model"] or "", asked["min_memory_gb"]),
            label=asked["label"] or "",
            now=timezone.now(),
        )
        location = reverse("api:reservation-detail", [reservation.pk], request=request)
        return Response(
            RESERVATION_OUTPUT.to_representation(reservation), status.HTTP_201_CREATED, headers={"Location": location}
        )

    def partial_update(self, request: Request, pk: str) -> Response:
        changes = self.read_body(inputs.ReservationChanges)
        return self._show(reservations.change(self.user, int(pk), now=timezone.now(), **changes))

    @action(detail=True, methods=["post"])
    def release(self, request: Request, pk: str) -> Response:
        return self._show(reservations.release(self.user, int(pk), now=timezone.now()))

    @action(detail=True, methods=["post"])
    def extend(self, request: Request, pk: str) -> Response:
        by = self.read_body(inputs.Extension)["by"]
        return self._show(reservations.extend(self.user, int(pk), by, now=timezone.now()))

    @action(detail=True, methods=["post"])
    def revoke(self, request: Request, pk: str) -> Response:
        reason = self.read_body(inputs.Justification)["reason"]
        return self._show(oversight.revoke(self.user, int(pk), reason, now=timezone.now()))

    @action(detail=True, methods=["post"], url_path="move-up")
    def move_up(self, request: Request, pk: str) -> Response:
        reason = self.read_body(inputs.Justification)["reason"]
        return self._show(oversight.move_up(self.user, int(pk), reason, now=timezone.now()))

    def _show(self, reservation: Reservation) -> Response:
        return Response(RESERVATION_OUTPUT.to_representation(reservation))


class NoticeViewSet(LabViewSet[Notice]):
    serializer_class = outputs.NoticeOutput
    pagination_class = NewestFirst

    def get_queryset(self) -> QuerySet[Notice]:
        return self.user.notices.all()


def _describe_gpus(gpus: Sequence[Gpu]) -> Any:
    return ListSerializer(gpu_statuses(gpus, timezone.now()), child=outputs.GpuOutput()).data
