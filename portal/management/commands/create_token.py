from argparse import ArgumentParser
from typing import Any

from django.contrib.auth.models import User
from django.core.management.base import CommandError
from django.utils import timezone

from portal.actions import tokens
from portal.management.base import LabCommand


class Command(LabCommand):
    help = "Prints a new API token, alone on standard output. It cannot be shown again."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("username", metavar="USERNAME")

    def handle(self, *, username: str, **options: Any) -> None:
        user = User.objects.filter(username=username).first() if username.isprintable() else None
        if user is None:
            raise CommandError(f"There is no user named {username!r}.")
        self.stdout.write(tokens.create_token(None, user, now=timezone.now()))
