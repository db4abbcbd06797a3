from datetime import datetime

from django.contrib.auth.models import User

from portal.models import AuditEvent, Reservation


def record(actor: User | None, action: str, detail: str, now: datetime, reservation: Reservation | None = None) -> None:
    AuditEvent.objects.create(at=now, actor=actor, action=action, detail=detail, reservation=reservation)
