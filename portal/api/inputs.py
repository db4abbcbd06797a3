"""The shapes of request bodies. What the values may be is for the actions to say."""

import math
from datetime import datetime, timedelta
from typing import Any

from django.contrib.auth.models import User
from rest_framework import serializers

from portal.durations import parse_duration
from portal.models import LABEL_LENGTH
from portal.moments import parse_moment


class StrictInput(serializers.Serializer[Any]):
    """Refuses unknown fields, so that a misspelt option is never silently dropped."""

    def to_internal_value(self, data: Any) -> Any:
        if unknown := [name for name in data if name not in self.fields]:
            message = f"Unknown field. The fields are: {', '.join(self.fields)}."
            raise serializers.ValidationError({name: [message] for name in unknown[:10]})
        return super().to_internal_value(data)


class DurationInput(serializers.Field[timedelta, object, float, Any]):
    def to_internal_value(self, data: object) -> timedelta:
        return parse_duration(data, bare_seconds=True, field=str(self.field_name))


class MomentInput(serializers.Field[datetime, object, str, Any]):
    def to_internal_value(self, data: object) -> datetime:
        return parse_moment(data, field=str(self.field_name))


class ReservationInput(StrictInput):
    vm = serializers.IntegerField()
    duration = DurationInput()
    start = MomentInput(default=None, allow_null=True)
    auto_extend = serializers.BooleanField(default=True)
    gpu_count = serializers.IntegerField(default=1)
    gpu_model = serializers.CharField(default="", allow_blank=True, allow_null=True, max_length=100)
    min_memory_gb = serializers.FloatField(default=None, allow_null=True, min_value=0)
    label = serializers.CharField(default="", allow_blank=True, allow_null=True, max_length=LABEL_LENGTH)  # type: ignore[assignment]

    def validate_min_memory_gb(self, value: float | None) -> float | None:
        if value is not None and not math.isfinite(value):
            raise serializers.ValidationError("A finite number is required.")
        return value


class ReservationChanges(StrictInput):
    start = MomentInput(required=False)
    duration = DurationInput(required=False)
    auto_extend = serializers.BooleanField(required=False)
    idle_exempt = serializers.BooleanField(required=False)
    label = serializers.CharField(required=False, allow_blank=True, max_length=LABEL_LENGTH)  # type: ignore[assignment]


class Extension(StrictInput):
    by = DurationInput()


class Justification(StrictInput):
    reason = serializers.CharField()


class GpuChanges(StrictInput):
    enabled = serializers.BooleanField(required=False)
    cold_plug = serializers.BooleanField(required=False)
    quarantine = serializers.CharField(required=False, allow_blank=True, max_length=500)


class VmChanges(StrictInput):
    owner = serializers.CharField(required=False, allow_null=True)
    agentless = serializers.BooleanField(required=False)
    cold_plug = serializers.BooleanField(required=False)

    def validate_owner(self, username: str | None) -> User | None:
        try:
            return None if username is None else User.objects.get(username=username)
        except User.DoesNotExist:
            raise serializers.ValidationError(f"There is no user named {username!r}.") from None
