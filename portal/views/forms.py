from datetime import timedelta

from django import forms
from django.contrib.auth.models import User
from django.http import QueryDict

from gpuadmin.models import Vm
from portal.durations import parse_duration
from portal.models import LABEL_LENGTH
from portal.refusals import Refusal


class ReservationForm(forms.Form):
    # Not a choice field: whose VM it is, is for the action to say.
    vm = forms.IntegerField(label="VM", widget=forms.Select(attrs={"class": "form-select"}))
    duration = forms.CharField(
        label="For how long",
        initial="1h",
        widget=forms.TextInput(attrs={"class": "form-control", "list": "durations", "autocomplete": "off"}),
    )
    gpu_count = forms.IntegerField(
        label="GPUs", initial=1, widget=forms.NumberInput(attrs={"class": "form-control", "min": 1})
    )
    label = forms.CharField(
        label="What for",
        required=False,
        max_length=LABEL_LENGTH,
        widget=forms.TextInput(attrs={"class": "form-control", "placeholder": "Optional, and private"}),
    )

    def __init__(self, user: User, data: QueryDict | None = None, initial: dict[str, int] | None = None) -> None:
        super().__init__(data, initial=initial)
        vms = user.vms.exclude(state=Vm.State.MISSING).select_related("host")
        # A running VM comes first, and so is the one chosen.
        self.vms = sorted(vms, key=lambda vm: vm.state != Vm.State.RUNNING)
        self.fields["vm"].widget.choices = [
            (vm.pk, f"{vm.name} on {vm.host.name}{' (restarts to take a GPU)' if vm.cold_plug else ''}")
            for vm in self.vms
        ]

    def clean_duration(self) -> timedelta:
        try:
            return parse_duration(self.cleaned_data["duration"], bare_seconds=False)
        except Refusal as refusal:
            raise forms.ValidationError(str(refusal)) from refusal

    def add_refusal(self, refusal: Refusal) -> None:
        self.add_error(refusal.field if refusal.field in self.fields else None, str(refusal))
