import difflib
import os
import tempfile
from argparse import ArgumentParser
from typing import Any

from django.conf import settings
from django.core.management.base import CommandError
from django.utils import timezone

from gpuadmin import errands
from gpuadmin.drivers import refusals
from gpuadmin.drivers.libvirt.editing import Editor
from gpuadmin.drivers.libvirt.preparation import prepare
from gpuadmin.models import Vm
from gpuadmin.readiness.findings import size, virsh
from gpuadmin.readiness.needs import needs_of
from portal.actions import checkups
from portal.management import desk
from portal.management.base import LabCommand, hosts_named, vm_named

MOST_GPUS = 16


class Command(LabCommand):
    help = "Shows the change to a VM's saved XML that lets it take this host's GPUs, and applies it if you agree."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", metavar="VM")
        parser.add_argument("--host", metavar="NAME", help="needed only if several hosts have a VM of that name")
        parser.add_argument("--gpus", type=int, default=1, metavar="N", help="how many it may hold at once; default: 1")
        parser.add_argument("--yes", action="store_true", help="apply the change without asking")

    def handle(self, *, name: str, host: str | None, gpus: int, yes: bool, **options: Any) -> None:
        if not 1 <= gpus <= MOST_GPUS:
            raise CommandError(f"--gpus must be from 1 to {MOST_GPUS}.")
        with desk.open_desk() as scheduler:
            vm = vm_named(name, hosts_named(host))
            needs = needs_of(vm.host.gpus.all(), gpus)
            if not needs.pool:
                raise CommandError(f"Enable the GPUs of {vm.host.name} first. Their size decides what a VM needs.")
            old = scheduler.ask(vm.host, errands.read_saved_xml, uuid=str(vm.uuid))
            if old is None:
                raise CommandError(str(refusals.transient(vm.name)))
            new = prepare(old, needs)
            room = f"room for {gpus} GPU(s) with a BAR of up to {size(needs.largest_bar_bytes)}"
            # Both through the same writer, so that only real changes show.
            before, after = (xml.splitlines(keepends=True) for xml in (Editor(old).xml(), new))
            difference = "".join(difflib.unified_diff(before, after, f"{vm} as saved", f"{vm} prepared", n=1))
            if not difference:
                self.stdout.write(f"The saved XML of {vm} already has {room}. Nothing was changed.")
                return
            self.stdout.write(f"{difference}\nThis gives {vm} {room}.")
            if not yes and not _agrees():
                raise CommandError("Nothing was changed. Answer y, or pass --yes, to apply it.")
            backup = _keep(vm, old)
            scheduler.ask(vm.host, errands.redefine, uuid=str(vm.uuid), expected=old, xml=new)
            checkups.record_preparation(vm, backup, now=timezone.now())
        self.stdout.write(f"Done. `{virsh(vm.host)} define {backup}` would undo it.")
        self.stdout.write(f"It takes effect when {vm} is next powered on. A reboot from inside is not enough.")


def _agrees() -> bool:
    try:
        return input("Apply it? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


def _keep(vm: Vm, xml: str) -> str:
    directory = settings.DATA_DIR / "vm-xml"
    directory.mkdir(exist_ok=True)
    # Private, and never over an earlier one.
    descriptor, path = tempfile.mkstemp(".xml", f"{vm.uuid}-{timezone.now():%Y%m%d-%H%M%S}-", directory)
    with os.fdopen(descriptor, "w", encoding="utf-8") as backup:
        backup.write(xml)
    return path
