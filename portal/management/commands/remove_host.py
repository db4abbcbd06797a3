from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError
from django.utils import timezone

from gpuadmin.models import Host
from portal.actions import hardware
from portal.management.base import LabCommand


class Command(LabCommand):
    help = "Forgets a host that has never had a reservation. Nothing on the host changes."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", metavar="NAME")

    def handle(self, *, name: str, **options: Any) -> None:
        host = next((host for host in Host.objects.all() if host.name == name), None)
        if host is None:
            raise CommandError(f"There is no host named {name!r}.")
        hardware.remove_host(None, host.pk, now=timezone.now())
        self.stdout.write(f"Removed {name}.")
