"""The shapes of answers. A field that has been released is never removed or renamed."""

from datetime import datetime
from typing import Any

from django.utils import timezone
from rest_framework import serializers

from gpuadmin.models import Attachment, Host, Vm
from portal.models import Notice, Reservation, State
from portal.overview import GpuStatus


def iso(moment: datetime | None) -> str | None:
    return None if moment is None else serializers.DateTimeField().to_representation(moment)


class HostOutput(serializers.ModelSerializer[Host]):
    class Meta:
        model = Host
        fields = ["id", "name", "state", "simulated", "uri", "problem"]

    def to_representation(self, instance: Host) -> dict[str, Any]:
        shown = super().to_representation(instance)
        # Both can name accounts and key files.
        return shown if self.context["request"].user.is_staff else shown | {"uri": None, "problem": None}


class GpuOutput(serializers.Serializer[GpuStatus]):
    id = serializers.IntegerField(source="gpu.pk")
    host = serializers.IntegerField(source="gpu.host_id")
    address = serializers.CharField(source="gpu.address")
    model = serializers.CharField(source="gpu.model")
    memory_bytes = serializers.IntegerField(source="gpu.memory_bytes", allow_null=True)
    enabled = serializers.BooleanField(source="gpu.enabled")
    cold_plug = serializers.BooleanField(source="gpu.cold_plug")
    state = serializers.CharField()
    warning = serializers.CharField()
    holder = serializers.CharField(source="reservation.user.username", allow_null=True)
    utilization = serializers.IntegerField(source="latest.utilization", allow_null=True)
    memory_used_bytes = serializers.IntegerField(source="latest.memory_used_bytes", allow_null=True)
    temperature_celsius = serializers.IntegerField(source="latest.temperature_celsius", allow_null=True)
    power_watts = serializers.FloatField(source="latest.power_watts", allow_null=True)


class VmOutput(serializers.ModelSerializer[Vm]):
    owner = serializers.CharField(source="owner.username", allow_null=True)
    state = serializers.SerializerMethodField()

    class Meta:
        model = Vm
        fields = ["id", "host", "uuid", "name", "owner", "state", "agent", "agentless", "cold_plug", "ports"]

    def get_state(self, vm: Vm) -> str:
        return vm.state if vm.host.reachable else "unknown"


class ProcessOutput(serializers.Serializer[dict[str, Any]]):
    pid = serializers.IntegerField()
    name = serializers.CharField()
    memory_used_bytes = serializers.IntegerField(source="memory_used", allow_null=True)


class ReservedGpuOutput(serializers.ModelSerializer[Attachment]):
    id = serializers.IntegerField(source="gpu_id")
    address = serializers.CharField(source="gpu.address")
    model = serializers.CharField(source="gpu.model")
    uuid = serializers.SerializerMethodField()
    processes = ProcessOutput(source="reported_processes", many=True)

    class Meta:
        model = Attachment
        fields = ["id", "address", "model", "uuid", "state", "problem", "processes"]

    def get_uuid(self, attachment: Attachment) -> str | None:
        return attachment.reported_uuid or None


class ReservationOutput(serializers.ModelSerializer[Reservation]):
    user = serializers.CharField(source="user.username")
    duration = serializers.SerializerMethodField()
    start = serializers.SerializerMethodField()
    end = serializers.SerializerMethodField()
    drain_at = serializers.SerializerMethodField()
    gpus = ReservedGpuOutput(source="cards", many=True)
    failures = serializers.SerializerMethodField()
    charged_seconds = serializers.SerializerMethodField()

    class Meta:
        model = Reservation
        fields = [
            "id",
            "user",
            "vm",
            "label",
            "duration",
            "gpu_count",
            "gpu_model",
            "min_memory_gb",
            "booked_start",
            "auto_extend",
            "idle_exempt",
            "created_at",
            "state",
            "reason",
            "queue_position",
            "estimated_start",
            "start",
            "end",
            "drain_at",
            "gpus",
            "failures",
            "charged_seconds",
        ]

    def get_duration(self, reservation: Reservation) -> float:
        return reservation.duration.total_seconds()

    def get_start(self, reservation: Reservation) -> str | None:
        is_promised = reservation.state in (State.BOOKED, State.ATTACHING)
        return iso(reservation.booked_start if is_promised else reservation.start)

    def get_end(self, reservation: Reservation) -> str | None:
        if reservation.state == State.ATTACHING and reservation.booked_start is None:
            return None
        return iso(reservation.booked_end if reservation.state == State.BOOKED else reservation.end)

    def get_drain_at(self, reservation: Reservation) -> str | None:
        return iso(reservation.drain_at if reservation.state == State.ACTIVE else None)

    def get_failures(self, reservation: Reservation) -> list[str]:
        return [attachment.failure for attachment in reservation.failed_cards]

    def get_charged_seconds(self, reservation: Reservation) -> int:
        return reservation.charged_seconds(timezone.now())


class NoticeOutput(serializers.ModelSerializer[Notice]):
    class Meta:
        model = Notice
        fields = ["id", "reservation", "kind", "message", "created_at", "dismissed_at"]
