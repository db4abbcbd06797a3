"""The live parts of the pages that every member has."""

from django.contrib.auth.models import User
from django.db.models import Case, When

from gpuadmin.models import Host, Vm
from portal import access, attention, prospects, story
from portal.live.look import Fragments, Look
from portal.models import LIVE_STATES, Notice, Reservation, State
from portal.overview import ROWS_SHOWN, gpu_statuses
from portal.vm_status import vm_statuses

RECENT_RESERVATIONS = 3
RECENT_NOTICES = 5
# Each may be on a host of its own, whose queue has to be planned.
ANSWERS_SHOWN = 3
DISPLAY_ORDER = [State.ACTIVE, State.ATTACHING, State.RELEASING, State.BOOKED, State.QUEUED]
BY_STATE = Case(*(When(state=state, then=rank) for rank, state in enumerate(DISPLAY_ORDER)))


def home(look: Look, user: User, _: int) -> Fragments:
    lab, own = look.lab, user.reservations.all()
    # One query, so that none that changes its state meanwhile is missed or shown twice.
    open_ids = list(own.open().order_by(BY_STATE, "estimated_start", "pk").values_list("pk", flat=True))
    shown = own.with_details().in_bulk(open_ids[:ROWS_SHOWN])
    personal = look.fragments(
        *("answer", "alerts", "notices", "mine", "queue"),
        lab=lab,
        user=user,
        answers=_answers(look, user, [shown[pk] for pk in open_ids[:ROWS_SHOWN]]),
        mine=[(shown[pk], lab.gpus_of(shown[pk])) for pk in open_ids[:ROWS_SHOWN]],
        more=len(open_ids) - len(shown),
        recent=own.ended().exclude(pk__in=shown).select_related("vm")[:RECENT_RESERVATIONS],
        notices=_news(user),
        troubles=look.once("troubles", lambda: attention.troubles(lab)) if user.is_staff else [],
        queues=[host for host in lab.hosts if host.queue],
    )
    return personal | look.once("home", lambda: look.fragments("gpus", "ahead", lab=lab))


def reservation(look: Look, user: User, reservation_id: int) -> Fragments:
    one = access.get_reservation(user, reservation_id)
    gpus = [card.gpu for card in one.cards] if not one.has_ended else []
    for gpu in gpus:
        gpu.host = one.vm.host
    return look.fragments(
        *("summary", "programs", "story"),
        user=user,
        reservation=one,
        gpus=[status for status in gpu_statuses(gpus, look.now) if status.reservation == one],
        programs=list(dict.fromkeys(name for card in one.cards for name in card.seen_programs)),
        lines=story.tell(one, look.now),
    )


def vms(look: Look, user: User, _: int) -> Fragments:
    return look.fragments("vms", user=user, vms=vm_statuses(user.vms.all(), look.now))


def calendar(look: Look, user: User, _: int) -> Fragments:
    """Only a stamp. When it changes, the page fetches the days that it shows."""
    return look.once(
        "stamp", lambda: look.fragments("stamp", revisions=Host.objects.values_list("revision", flat=True))
    )


def _answers(
    look: Look, user: User, mine: list[Reservation]
) -> list[tuple[Vm, prospects.Prospect, Reservation | None]]:
    """For each VM, the prospect of a GPU, and the reservation that already has or awaits one."""
    current = {one.vm_id: one for one in reversed(mine) if one.state in (State.ACTIVE, State.ATTACHING, State.QUEUED)}
    own = user.vms.exclude(state=Vm.State.MISSING).select_related("host")
    answers = []
    for vm in sorted(own, key=lambda vm: vm.state != Vm.State.RUNNING)[:ANSWERS_SHOWN]:
        if prospect := prospects.of_host(vm.host, look.now).get(vm.pk):
            answers.append((vm, prospect, current.get(vm.pk)))
    return sorted(answers, key=lambda answer: (answer[1].start is None, answer[1].start or look.now))


def _news(user: User) -> list[Notice]:
    """The latest about each reservation. A warning is no news once its reservation has ended or been extended."""
    unread = user.notices.filter(dismissed_at=None).select_related("reservation")[:ROWS_SHOWN]
    latest = {notice.reservation_id: notice for notice in reversed(unread)}
    return sorted(filter(_still_holds, latest.values()), key=lambda notice: -notice.pk)[:RECENT_NOTICES]


def _still_holds(notice: Notice) -> bool:
    reservation = notice.reservation
    if notice.kind in (Notice.Kind.REVOKED, Notice.Kind.FAILED):
        return True
    if notice.kind == Notice.Kind.DELAYED and reservation.state == State.BOOKED:
        return bool(reservation.reason) or notice.occasion.startswith(Notice.MOVED)
    if notice.kind in (Notice.Kind.STARTED, Notice.Kind.DELAYED):
        return reservation.state in LIVE_STATES
    return reservation.state == State.ACTIVE and bool(reservation.reason)
