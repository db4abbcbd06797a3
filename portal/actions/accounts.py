from collections.abc import Iterable
from datetime import datetime

from django.contrib.auth.models import User
from django.db import transaction

from portal.access import require_administrator
from portal.actions import audit
from portal.refusals import Conflict


@transaction.atomic
def save_account(actor: User, account: User, changed_fields: Iterable[str], *, now: datetime) -> None:
    """The scheduler ends a disabled account's reservations at its next pass."""
    require_administrator(actor)
    if account.pk == actor.pk and not (account.is_active and account.is_staff):
        raise Conflict("You would lock yourself out. Ask another administrator to do that.")
    is_new = account.pk is None
    account.save()
    if is_new:
        audit.record(actor, "account.added", f"{account.username}.", now)
    else:
        audit.record(actor, "account.changed", f"{account.username}: {', '.join(changed_fields)}.", now)
