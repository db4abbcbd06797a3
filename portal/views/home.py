"""The home page, and its buttons. Each works with htmx, and as a plain form."""

from django.contrib.auth.decorators import login_required
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST, require_safe

from portal.access import signed_in_user
from portal.actions import notices, reservations
from portal.live import fragments
from portal.overview import look_at_lab
from portal.planning.pools import Need
from portal.refusals import NotFound, Refusal
from portal.views.forms import ReservationForm


@require_safe
@never_cache
@login_required
def home(request: HttpRequest) -> HttpResponse:
    return _page(request, ReservationForm(signed_in_user(request)))


@require_POST
@login_required
def reserve(request: HttpRequest) -> HttpResponse:
    user = signed_in_user(request)
    form = ReservationForm(user, request.POST)
    if form.is_valid():
        asked = form.cleaned_data
        try:
            reservations.reserve(
                user,
                asked["vm"],
                asked["duration"],
                start=asked["start"],
                need=Need(asked["gpu_count"], asked["gpu_model"], asked["min_memory_gb"]),
                label=asked["label"],
                auto_extend=not asked["fixed_end"],
                now=timezone.now(),
            )
        except Refusal as refusal:
            form.add_refusal(refusal)
    if not form.errors:
        return _done(request, ReservationForm(user, initial={"vm": asked["vm"]}))
    if _from_htmx(request):
        return render(request, "portal/reserve_form.html", {"form": form}, status=422)
    return _page(request, form, status=422)


@require_POST
@login_required
def release(request: HttpRequest, reservation_id: int) -> HttpResponse:
    try:
        reservations.release(signed_in_user(request), reservation_id, now=timezone.now())
    except NotFound as refusal:
        raise Http404(str(refusal)) from refusal
    return _done(request)


@require_POST
@login_required
def dismiss(request: HttpRequest, up_to: int) -> HttpResponse:
    notices.dismiss(signed_in_user(request), up_to, now=timezone.now())
    return _done(request)


def _page(request: HttpRequest, form: ReservationForm, status: int = 200) -> HttpResponse:
    lab = look_at_lab(timezone.now())
    context = {"form": form, "live": fragments.shared(lab) | fragments.personal(lab, signed_in_user(request).pk)}
    return render(request, "portal/home.html", context, status=status)


def _done(request: HttpRequest, fresh_form: ReservationForm | None = None) -> HttpResponse:
    """The result itself arrives over the socket. Sent here too, it could overtake a newer one."""
    if not _from_htmx(request):
        return redirect("home")
    if fresh_form is None:
        return HttpResponse(status=204)
    return render(request, "portal/reserve_form.html", {"form": fresh_form, "accepted": True})


def _from_htmx(request: HttpRequest) -> bool:
    return "HX-Request" in request.headers
