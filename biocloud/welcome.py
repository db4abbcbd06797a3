"""What `serve` prints as it starts."""

import os
import shlex
import sys
from pathlib import Path

from django.conf import settings
from django.contrib.auth.models import User
from django.utils import timezone

from gpuadmin.models import Gpu, Host, Vm
from portal.actions import tokens
from portal.demo import cast


def lab(url: str) -> str:
    manage = _manage_command()
    steps = []
    if not User.objects.filter(is_staff=True).exists():
        steps.append(f"Make the first administrator:\n       {manage} createsuperuser")
    if not Host.objects.exists():
        steps.append(f"Add this machine as a GPU host:\n       {manage} add_host local qemu:///system")
    if not (Gpu.objects.filter(enabled=True).exists() and Vm.objects.exclude(owner=None).exists()):
        steps.append(f"At {url}/admin/, add people, give each VM its owner, and enable the GPUs to share.")
    lines = [f"BioCloud is at {url}/", f"Its data is in {settings.DATA_DIR}"]
    if steps:
        lines += ["", "To finish setting up, leave this running, and in another terminal:"]
        lines += [f"  {number}. {step}" for number, step in enumerate(steps, 1)]
    return "\n".join([*lines, "", "Press Ctrl-C to stop. GPUs stay where they are."])


def demo(url: str) -> str:
    alice, bob = (member.username for member in cast.VISITORS)
    lines = [
        f"The BioCloud demo is at {url}/",
        f"Its hosts, GPUs and load are simulated. To start afresh, delete {settings.DATA_DIR}",
        "",
        f"Sign in as {alice}, {bob} or {cast.ADMINISTRATOR}, with the password {cast.PASSWORD}.",
    ]
    if vm := Vm.objects.filter(owner__username=bob, owner__is_active=True).first():
        token = tokens.create_token(None, User.objects.get(username=bob), "demo", now=timezone.now())[1]
        lines += [
            f"Take the free GPU as {alice}. Then queue for it as {bob}, and release it as {alice}:",
            "",
            f"  curl {url}/api/v1/reservations/ \\",
            f"    -H 'Authorization: Bearer {token}' \\",
            f"""    -H 'Content-Type: application/json' -d '{{"vm": {vm.pk}, "duration": "30m"}}'""",
        ]
    return "\n".join([*lines, "", "Press Ctrl-C to stop."])


def _manage_command() -> str:
    """As it must be typed in this directory, in a terminal that lacks this one's environment."""
    paths = [Path(sys.executable), Path(sys.argv[0]).absolute()]
    command = shlex.join(
        str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path) for path in paths
    )
    if os.environ.get("BIOCLOUD_DATA_DIR"):
        return f"BIOCLOUD_DATA_DIR={shlex.quote(str(settings.DATA_DIR))} {command}"
    return command
