"""The page on which a reservation is extended, or a booking moved."""

from django.contrib.auth.decorators import login_required
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods, require_POST

from portal import access
from portal.actions import reservations
from portal.models import Reservation, State
from portal.refusals import NotFound, Refusal
from portal.views.forms import ActionForm, ExtensionForm, MoveForm


@require_http_methods(["GET", "HEAD", "POST"])
@never_cache
@login_required
def change(request: HttpRequest, reservation_id: int) -> HttpResponse:
    reservation = _get(request, reservation_id)
    booked = {"start": reservation.booked_start, "duration": reservation.duration}
    if request.method != "POST":
        return _page(
            request, reservation, MoveForm(initial=booked) if reservation.state == State.BOOKED else ExtensionForm()
        )
    form = MoveForm(request.POST)
    if form.is_valid():
        start, duration = form.cleaned_data["start"], form.cleaned_data["duration"]
        # The field shows no seconds, so a start that was left alone would come back a little earlier.
        is_untouched = reservation.booked_start and start == reservation.booked_start.replace(second=0, microsecond=0)
        try:
            user = access.signed_in_user(request)
            reservations.change(
                user, reservation.pk, start=None if is_untouched else start, duration=duration, now=timezone.now()
            )
        except Refusal as refusal:
            form.add_refusal(refusal)
    return _page(request, reservation, form) if form.errors else redirect("home")


@require_POST
@login_required
def extend(request: HttpRequest, reservation_id: int) -> HttpResponse:
    reservation, form = _get(request, reservation_id), ExtensionForm(request.POST)
    if form.is_valid():
        try:
            reservations.extend(
                access.signed_in_user(request), reservation.pk, form.cleaned_data["by"], now=timezone.now()
            )
        except Refusal as refusal:
            form.add_refusal(refusal)
    return _page(request, reservation, form) if form.errors else redirect("home")


def _get(request: HttpRequest, reservation_id: int) -> Reservation:
    try:
        return access.get_reservation(access.signed_in_user(request), reservation_id)
    except NotFound as refusal:
        raise Http404(str(refusal)) from refusal


def _page(request: HttpRequest, reservation: Reservation, form: ActionForm) -> HttpResponse:
    context = {"reservation": reservation, "form": form, "moving": isinstance(form, MoveForm), "now": timezone.now()}
    return render(request, "portal/reservation.html", context, status=422 if form.errors else 200)
