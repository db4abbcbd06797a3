"""The shapes of what administrators both read and write."""

from typing import Any

from django.contrib.auth import password_validation
from django.contrib.auth.models import Group, User
from django.db import models
from rest_framework import serializers

from portal.api.fields import Duration, Id, Moment, Strict
from portal.models import MaintenanceWindow, Notice, Policy, Quota, Webhook


class Shape(Strict, serializers.ModelSerializer[Any]):
    def build_standard_field(self, field_name: str, model_field: Any) -> tuple[Any, dict[str, Any]]:
        """The action checks their bounds."""
        if isinstance(model_field, models.DurationField):
            return Duration, {"required": False, "allow_null": model_field.null}
        if isinstance(model_field, models.DateTimeField):
            return Moment, {}
        return super().build_standard_field(field_name, model_field)


class UserShape(Shape):
    password = serializers.CharField(write_only=True, required=False, max_length=1000, trim_whitespace=False)
    groups: Any = serializers.SlugRelatedField("name", many=True, read_only=True)

    class Meta:
        model = User
        fields = ["id", "username", "first_name", "last_name", "email", "is_active", "is_staff", "groups", "password"]

    def validate_password(self, password: str) -> str:
        password_validation.validate_password(password)
        return password


class GroupShape(Shape):
    members = serializers.SlugRelatedField(
        "username", source="user_set", many=True, required=False, queryset=User.objects.all()
    )

    class Meta:
        model = Group
        fields = ["id", "name", "members"]


class QuotaShape(Shape):
    user = serializers.SlugRelatedField("username", required=False, allow_null=True, queryset=User.objects.all())
    group = serializers.SlugRelatedField("name", required=False, allow_null=True, queryset=Group.objects.all())

    class Meta:
        model = Quota
        fields = ["id", "user", "group", "gpus_at_once", "gpu_hours_a_week", "longest_reservation", "book_ahead"]
        extra_kwargs = {"gpus_at_once": {"max_value": 32767}}
        validators: list[Any] = []


class WebhookShape(Shape):
    kinds = serializers.ListField(child=serializers.ChoiceField(Notice.Kind.values), required=False)

    class Meta:
        model = Webhook
        fields = ["id", "name", "url", "kinds", "problem"]


class PolicyShape(Shape):
    class Meta:
        model = Policy
        exclude = ["id"]


class WindowShape(Shape):
    class Meta:
        model = MaintenanceWindow
        fields = ["id", "host", "gpu", "start", "end", "reason"]


class WindowConfirmation(WindowShape):
    accepted_losses = serializers.ListField(child=Id(), default=list)

    class Meta(WindowShape.Meta):
        fields = [*WindowShape.Meta.fields, "accepted_losses"]
