import ipaddress
import logging
import os
import socket
import sys
from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.core.management import call_command
from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import connections
from django.utils import timezone

from biocloud import welcome
from portal.demo import seed


class Command(BaseCommand):
    help = "Migrates the database, then runs the portal and its scheduler under gunicorn."

    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> CommandParser:
        # biocloud.cli looks for --demo in full, so "--dem" would open the real lab.
        return super().create_parser(prog_name, subcommand, allow_abbrev=False, **kwargs)

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--demo", action="store_true", help="open a simulated lab, with data of its own")
        parser.add_argument("--bind", default="127.0.0.1:8000", metavar="HOST:PORT", help="default: %(default)s")

    def handle(self, *, bind: str, **options: Any) -> None:
        # Before anything else, so that a busy port gets one clear line and no database is touched.
        listener = _listen(bind)
        call_command("migrate", verbosity=0)
        url = _address_of(listener)
        if settings.DEMO:
            self._seed_demo()
        else:
            url = settings.PUBLIC_URL or url
        self.stdout.write(welcome.demo(url) if settings.DEMO else welcome.lab(url))
        self.stdout.flush()
        connections.close_all()
        listener.set_inheritable(True)
        gunicorn = [sys.executable, "-m", "gunicorn", "--config", "python:biocloud.gunicorn_conf"]
        python_path = os.pathsep.join(filter(None, [str(settings.BASE_DIR), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"BIOCLOUD_URL": url, "PYTHONPATH": python_path}
        os.execve(sys.executable, [*gunicorn, "--bind", f"fd://{listener.fileno()}"], environment)

    def _seed_demo(self) -> None:
        if not seed.is_seeded():
            self.stdout.write("Building the simulated lab and its last few days...")
            self.stdout.flush()
            logging.disable(logging.INFO)
            seed.seed(timezone.now())


def _listen(bind: str) -> socket.socket:
    host, _, port = bind.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise CommandError(f"--bind takes HOST:PORT, such as 127.0.0.1:8000, not {bind!r}.")
    try:
        family, _, _, _, address = socket.getaddrinfo(host.strip("[]"), int(port), type=socket.SOCK_STREAM)[0]
        if settings.DEMO and not ipaddress.ip_address(address[0]).is_loopback:
            raise CommandError("The demo's passwords are public, so it listens only on loopback, such as 127.0.0.1.")
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = os.strerror(number) if number > 0 else error
        raise CommandError(f"Cannot listen on {bind}: {cause}. Choose another address with --bind.") from error


def _address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    if ipaddress.ip_address(host).is_unspecified:
        host = socket.gethostname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
