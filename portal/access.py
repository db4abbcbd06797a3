"""Who may see and touch what. Every object that a user names is fetched through here."""

from typing import TypeVar

from django.contrib.auth.backends import ModelBackend
from django.contrib.auth.models import AnonymousUser, User
from django.db.models import Model, QuerySet
from django.http import HttpRequest

from gpuadmin.models import Vm
from portal.models import Reservation, ReservationQuerySet
from portal.refusals import Forbidden, NotFound

Row = TypeVar("Row", bound=Model)


def signed_in_user(request: HttpRequest) -> User:
    if not isinstance(request.user, User):
        raise Forbidden("Sign in first.")
    return request.user


def visible_vms(user: User) -> QuerySet[Vm]:
    vms = Vm.objects.select_related("host", "owner")
    return vms if user.is_staff else vms.filter(owner=user)


def visible_reservations(user: User) -> ReservationQuerySet:
    reservations = Reservation.objects.with_details()
    return reservations if user.is_staff else reservations.filter(user=user)


def get_vm(user: User, vm_id: int) -> Vm:
    return _get(visible_vms(user), vm_id, NotFound(f"You have no VM with the id {vm_id}.", field="vm"))


def get_reservation(user: User, reservation_id: int) -> Reservation:
    missing = NotFound(f"You have no reservation with the id {reservation_id}.")
    return _get(visible_reservations(user), reservation_id, missing)


def require_administrator(actor: User | None) -> None:
    """None is a command or the scheduler. Whoever runs those already holds the database."""
    if actor is not None and not actor.is_staff:
        raise Forbidden("Only an administrator can do that.")


class AdministratorBackend(ModelBackend):
    """`is_staff` alone makes an administrator, in Django's admin too."""

    def has_perm(self, user_obj: User | AnonymousUser, perm: str, obj: Model | None = None) -> bool:
        return user_obj.is_active and user_obj.is_staff

    def has_module_perms(self, user_obj: User | AnonymousUser, app_label: str) -> bool:
        return self.has_perm(user_obj, app_label)


def _get(rows: QuerySet[Row], row_id: int, missing: NotFound) -> Row:
    row = rows.filter(pk=row_id).first()
    if row is None:
        raise missing
    return row
