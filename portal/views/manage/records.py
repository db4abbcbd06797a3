"""Reports, and the audit log."""

from datetime import date, timedelta

from django.conf import settings
from django.contrib.auth.models import User
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from gpuadmin.models import Host
from portal.forms.records import AuditForm, ReportForm
from portal.models import AuditEvent
from portal.moments import start_of
from portal.reports import export, tally
from portal.reports.figures import Report, Table, total_of
from portal.views.common import Rows, for_administrators, newest_first, show

DAY = timedelta(days=1)
MOST_WORDS = 8


@for_administrators()
def reports(request: HttpRequest, user: User) -> HttpResponse:
    now = timezone.now()
    periods = _usual_periods(tally.lab_day(now))
    first, last = periods["30 days"]
    form = ReportForm({"first": first.isoformat(), "last": last.isoformat(), "by": "person"} | request.GET.dict())
    if not form.is_valid():
        return show(request, "manage/reports", form=form, periods=periods)
    first, last, by = (form.cleaned_data[name] for name in ("first", "last", "by"))
    report = Report(first, last, now)
    table: Table = getattr(report, f"by_{by}")()
    if "csv" in request.GET:
        saved_as = {"Content-Disposition": f'attachment; filename="biocloud-by-{by}-{first}-{last}.csv"'}
        content = export.as_csv(report.step if by == "time" else by, table)
        return HttpResponse(content, content_type="text/csv; charset=utf-8", headers=saved_as)
    over_time = table if by == "time" else report.by_time()
    return show(
        request,
        "manage/reports",
        form=form,
        periods=periods,
        subject={"time": report.step, "gpu": "GPU"}.get(by, by),
        step=report.step,
        table=table,
        largest=max((totals.reserved_seconds for _, totals in table), default=0),
        total=total_of(over_time),
        chart=export.as_chart(over_time),
        lab_zone=settings.TIME_ZONE,
        has_simulated=any(host.simulated for host in Host.objects.all()),
    )


@for_administrators()
def audit_log(request: HttpRequest, user: User) -> HttpResponse:
    form = AuditForm(request.GET)
    events = newest_first(request, _search(**form.cleaned_data)) if form.is_valid() else Rows([], None)
    return show(request, "manage/audit", form=form, events=events)


def _usual_periods(today: date) -> dict[str, tuple[date, date]]:
    end_of_last_month = today.replace(day=1) - DAY
    return {
        "7 days": (today - 6 * DAY, today),
        "30 days": (today - 29 * DAY, today),
        "Last month": (end_of_last_month.replace(day=1), end_of_last_month),
        "12 months": (today - 364 * DAY, today),
    }


def _search(q: str, first: date | None, last: date | None) -> QuerySet[AuditEvent]:
    """Each word must be in an event's action or detail, or be its reservation's number, owner or actor."""
    events, zone = AuditEvent.objects.select_related("actor"), timezone.get_current_timezone()
    if first:
        events = events.filter(at__gte=start_of(first, zone))
    if last:
        events = events.filter(at__lt=start_of(last + DAY, zone))
    for word in q.split()[:MOST_WORDS]:
        number = word.removeprefix("#")
        matches = Q(reservation=int(number)) if number.isascii() and number.isdecimal() and len(number) <= 18 else Q()
        if not (matches and word.startswith("#")):
            matches |= Q(action__icontains=word) | Q(detail__icontains=word)
        if person := User.objects.filter(username__iexact=word).first():
            matches |= Q(actor=person) | Q(reservation__in=person.reservations.values("pk"))
        events = events.filter(matches)
    return events
