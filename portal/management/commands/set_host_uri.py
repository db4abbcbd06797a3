from argparse import ArgumentParser
from typing import Any

from django.utils import timezone

from portal.actions import hardware
from portal.management.base import LabCommand, host_named


class Command(LabCommand):
    help = "Reaches a host at another URI from now on. It must be the same machine."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", metavar="NAME")
        parser.add_argument("uri", metavar="URI")

    def handle(self, *, name: str, uri: str, **options: Any) -> None:
        hardware.set_host_uri(None, host_named(name).pk, uri, now=timezone.now())
        self.stdout.write(f"{name} is now at {uri}.")
