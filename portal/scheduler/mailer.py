"""Mails alerts to the administrators. It has a thread of its own, so a dead mail server delays no hand-over."""

import logging
from datetime import timedelta

from django.conf import settings
from django.contrib.auth.models import User
from django.core.mail import send_mail

from gpuadmin.drivers.clock import Clock
from portal.models import Alert

# A restart of libvirtd is not worth a mail.
LASTING = timedelta(seconds=30)
PAUSE_SECONDS = 10
RETRY_SECONDS = 120

logger = logging.getLogger(__name__)


class AlertMailer:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock

    def step(self) -> float:
        now = self._clock.now()
        due = list(Alert.objects.filter(cleared_at=None, mailed_at=None, raised_at__lte=now - LASTING))
        administrators = User.objects.filter(is_staff=True, is_active=True).exclude(email="")
        if due and settings.SENDS_MAIL and (addresses := list(administrators.values_list("email", flat=True))):
            body = "\n\n".join([*(f"{alert.host}: {alert.message}" for alert in due), settings.PUBLIC_URL])
            try:
                send_mail("BioCloud needs an administrator", body, None, addresses)
            except OSError as error:
                logger.warning("Cannot send mail, and will try again: %s", error)
                return RETRY_SECONDS
            Alert.objects.filter(pk__in=[alert.pk for alert in due]).update(mailed_at=now)
        return PAUSE_SECONDS

    def close(self) -> None:
        """What is unsent stays in the database."""
