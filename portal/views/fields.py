"""Form fields for durations and times, shared by the pages and the admin."""

from datetime import datetime, timedelta
from typing import Any

from django import forms
from django.utils import timezone

from portal.durations import parse_duration, spell_duration
from portal.moments import parse_moment
from portal.refusals import Refusal


class DurationField(forms.Field):
    def prepare_value(self, value: Any) -> Any:
        return spell_duration(value) if isinstance(value, timedelta) else value

    def to_python(self, value: Any) -> timedelta | None:
        try:
            return parse_duration(value, bare_seconds=False) if value and value.strip() else None
        except Refusal as refusal:
            raise forms.ValidationError(str(refusal)) from refusal


class MomentField(forms.Field):
    widget = forms.TextInput(attrs={"type": "datetime-local", "class": "form-control"})

    def prepare_value(self, value: Any) -> Any:
        return timezone.localtime(value).strftime("%Y-%m-%dT%H:%M") if isinstance(value, datetime) else value

    def to_python(self, value: Any) -> datetime | None:
        try:
            return parse_moment(value) if value else None
        except Refusal as refusal:
            raise forms.ValidationError(str(refusal)) from refusal
