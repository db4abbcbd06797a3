"""API tokens. Knox stores only a hash of each, with its first characters to find it by."""

from datetime import datetime

from django.contrib.auth.models import User
from django.db import transaction
from knox.models import AuthToken

from portal.access import require_administrator
from portal.actions import audit
from portal.refusals import Conflict


@transaction.atomic
def create_token(actor: User | None, user: User, *, now: datetime) -> str:
    require_administrator(actor)
    if not user.is_active:
        raise Conflict(f"The account of {user.username} is disabled.")
    stored, token = AuthToken.objects.create(user, expiry=None)
    audit.record(actor, "token.created", f"{stored.token_key}... of {user.username}.", now)
    return str(token)


@transaction.atomic
def revoke_token(actor: User | None, token: AuthToken, *, now: datetime) -> None:
    require_administrator(actor)
    audit.record(actor, "token.revoked", f"{token.token_key}... of {token.user.username}.", now)
    token.delete()
