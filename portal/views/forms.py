from typing import Any

from django import forms
from django.contrib.auth.models import User
from django.http import QueryDict

from gpuadmin.models import Gpu, Vm
from portal.models import LABEL_LENGTH
from portal.refusals import Refusal
from portal.views.fields import DurationField, MomentField

CONTROL = {"class": "form-control"}
DURATION_INPUT = forms.TextInput(CONTROL | {"list": "durations", "autocomplete": "off"})


class ActionForm(forms.Form):
    """Shows an action's refusal, and offers the start that it names."""

    def __init__(self, data: QueryDict | None = None, **options: Any) -> None:
        if data is not None and (offered := data.get("offered_start")):
            data = data.copy()
            data["start"] = offered
        super().__init__(data, **options)
        self.hints: dict[str, Any] = {}

    def add_refusal(self, refusal: Refusal) -> None:
        self.add_error(refusal.field if refusal.field in self.fields else None, str(refusal))
        self.hints = refusal.hints


class ReservationForm(ActionForm):
    # Not a choice field: whose VM it is, is for the action to say.
    vm = forms.IntegerField(label="VM", widget=forms.Select(attrs={"class": "form-select"}))
    duration = DurationField(label="For how long", initial="1h", widget=DURATION_INPUT)
    gpu_count = forms.IntegerField(label="GPUs", initial=1, widget=forms.NumberInput(CONTROL | {"min": 1}))
    label = forms.CharField(
        label="What for",
        required=False,
        max_length=LABEL_LENGTH,
        widget=forms.TextInput(CONTROL | {"placeholder": "Optional, and private"}),
    )
    start = MomentField(label="Book from", required=False, help_text="Leave this empty to get one as soon as possible.")
    gpu_model = forms.CharField(
        label="Model", required=False, max_length=100, widget=forms.Select(attrs={"class": "form-select"})
    )
    min_memory_gb = forms.FloatField(
        label="Least memory, GB", required=False, min_value=0, widget=forms.NumberInput(CONTROL)
    )
    # The other way round from `auto_extend`, because a box that is not ticked is not sent.
    fixed_end = forms.BooleanField(label="End on time, even if the GPU is busy and no one needs it", required=False)

    def __init__(self, user: User, data: QueryDict | None = None, initial: dict[str, int] | None = None) -> None:
        super().__init__(data, initial=initial)
        vms = user.vms.exclude(state=Vm.State.MISSING).select_related("host")
        # A running VM comes first, and so is the one chosen.
        self.vms = sorted(vms, key=lambda vm: vm.state != Vm.State.RUNNING)
        self.fields["vm"].widget.choices = [
            (vm.pk, f"{vm.name} on {vm.host.name}{' (restarts to take a GPU)' if vm.cold_plug else ''}")
            for vm in self.vms
        ]
        models = Gpu.objects.filter(host__vms__owner=user, enabled=True, present=True).values_list("model", flat=True)
        self.fields["gpu_model"].widget.choices = [("", "Any"), *((model, model) for model in sorted(set(models)))]

    @property
    def uses_options(self) -> bool:
        return any(self[name].value() for name in ("start", "gpu_model", "min_memory_gb", "fixed_end"))


class ExtensionForm(ActionForm):
    by = DurationField(label="Extend by", initial="1h", widget=DURATION_INPUT)


class MoveForm(ActionForm):
    start = MomentField(label="From")
    duration = DurationField(label="For how long", widget=DURATION_INPUT)
