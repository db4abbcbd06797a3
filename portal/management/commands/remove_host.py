from argparse import ArgumentParser
from typing import Any

from django.utils import timezone

from portal.actions import hardware
from portal.management.base import LabCommand, host_named


class Command(LabCommand):
    help = "Forgets a host that has never had a reservation. Nothing on the host changes."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", metavar="NAME")

    def handle(self, *, name: str, **options: Any) -> None:
        hardware.remove_host(None, host_named(name).pk, now=timezone.now())
        self.stdout.write(f"Removed {name}.")
