from argparse import ArgumentParser
from typing import Any

from django.contrib.auth.models import User
from django.core.management.base import CommandError
from django.utils import timezone

from portal.actions import tokens
from portal.durations import parse_duration
from portal.management.base import LabCommand


class Command(LabCommand):
    help = "Prints a new API token, alone on standard output. It cannot be shown again."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("username", metavar="USERNAME")
        parser.add_argument("--name", default="unnamed", help="what it is for")
        parser.add_argument("--expires-in", metavar="DURATION", help="such as 30d; by default, never")

    def handle(self, *, username: str, name: str, expires_in: str | None, **options: Any) -> None:
        user = User.objects.filter(username=username).first() if username.isprintable() else None
        if user is None:
            raise CommandError(f"There is no user named {username!r}.")
        lasts = None if expires_in is None else parse_duration(expires_in, bare_seconds=False)
        self.stdout.write(tokens.create_token(None, user, name, lasts, now=timezone.now())[1])
