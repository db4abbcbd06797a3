"""The live parts of the administrator's pages."""

from django.contrib.auth.models import User

from gpuadmin.models import Host
from portal import access, attention
from portal.live.look import Fragments, Look
from portal.models import HOLDING_STATES, Reservation, State
from portal.overview import gpu_statuses
from portal.refusals import NotFound
from portal.vm_status import vm_statuses

# Of each state.
ROWS_SHOWN = 64


def overview(look: Look, user: User, _: int) -> Fragments:
    access.require_administrator(user)
    lab = look.lab
    troubles = look.once("troubles", lambda: attention.troubles(lab))
    return look.once(
        "overview", lambda: look.fragments("attention", lab=lab, troubles=troubles, steps=attention.setup_steps(lab))
    )


def queue(look: Look, user: User, _: int) -> Fragments:
    access.require_administrator(user)
    lists = {
        "Holding a GPU": Reservation.objects.filter(state__in=HOLDING_STATES).order_by("end"),
        "Waiting": Reservation.objects.filter(state=State.QUEUED).order_by("queue_position", "pk"),
        "Booked": Reservation.objects.filter(state=State.BOOKED).order_by("booked_start"),
    }

    def render() -> Fragments:
        tables = [
            (title, rows.select_related("user", "vm__host")[:ROWS_SHOWN], rows.count()) for title, rows in lists.items()
        ]
        return look.fragments("reservations", tables=tables)

    return look.once("queue", render)


def host(look: Look, user: User, host_id: int) -> Fragments:
    access.require_administrator(user)
    if (one := Host.objects.filter(pk=host_id).first()) is None:
        raise NotFound("That host has been removed.")
    gpus = gpu_statuses([gpu for gpu in one.gpus.all() if gpu.present or gpu.enabled], look.now)
    return look.fragments("host", host=one, gpus=gpus, vms=vm_statuses(one.vms.all(), look.now))
