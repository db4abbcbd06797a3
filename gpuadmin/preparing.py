"""The two errands that give a VM room for GPUs. Its XML may hold secrets, so it never enters the database."""

import difflib
import hashlib
import os
import re
import tempfile
from typing import Any, TypedDict

from django.conf import settings
from django.utils import timezone

from gpuadmin.drivers import refusals
from gpuadmin.drivers.interface import Driver, DriverError
from gpuadmin.drivers.libvirt.editing import Editor
from gpuadmin.drivers.libvirt.preparation import Needs, prepare
from gpuadmin.drivers.libvirt.xen import preparation as xen
from gpuadmin.drivers.libvirt.xen.documents import is_xen
from gpuadmin.readiness.findings import size


class Proposal(TypedDict):
    # A unified diff; "" if the VM needs nothing.
    difference: str
    # Finishes the sentence "This gives the VM ...".
    room: str
    # Of the XML before and after.
    digest: str


def plan_preparation(driver: Driver, uuid: str, needs: dict[str, Any]) -> Proposal:
    old, new = _old_and_new(driver, uuid, needs)
    # Both through the same writer, so that only real changes show.
    before, after = (
        re.sub(r'passwd="[^"]*"', 'passwd="..."', xml).splitlines(keepends=True) for xml in (Editor(old).xml(), new)
    )
    room = f"room for {needs['ports']} GPU(s) with a BAR of up to {size(needs['largest_bar_bytes'])}"
    return Proposal(
        difference="".join(difflib.unified_diff(before, after, "as saved", "prepared", n=1)),
        room=xen.PROVIDES if is_xen(old) else room,
        digest=_digest(old, new),
    )


def apply_preparation(driver: Driver, uuid: str, needs: dict[str, Any], digest: str) -> str:
    """Returns the path of a file with the earlier XML."""
    old, new = _old_and_new(driver, uuid, needs)
    if _digest(old, new) != digest:
        raise DriverError("The VM's XML has changed since it was read, or its host's GPUs have. It was left as it is.")
    backup = _keep(uuid, old)
    driver.redefine(uuid, new)
    return backup


def _old_and_new(driver: Driver, uuid: str, needs: dict[str, Any]) -> tuple[str, str]:
    # With its secrets, such as a VNC password, or writing it back would erase them.
    old = driver.definition(uuid, with_secrets=True).saved
    if old is None:
        vm = driver.vm(uuid)
        raise refusals.transient(vm.name) if vm else refusals.no_such_vm(uuid)
    if is_xen(old):
        return old, xen.prepare(old, set(needs["pool"]))
    return old, prepare(old, Needs(needs["ports"], needs["largest_bar_bytes"], set(needs["pool"])))


def _digest(old: str, new: str) -> str:
    return hashlib.sha256(f"{settings.SECRET_KEY}{old}{new}".encode()).hexdigest()


def _keep(uuid: str, xml: str) -> str:
    directory = settings.DATA_DIR / "vm-xml"
    directory.mkdir(exist_ok=True)
    # Private, and never over an earlier one.
    descriptor, path = tempfile.mkstemp(".xml", f"{uuid}-{timezone.now():%Y%m%d-%H%M%S}-", directory)
    with os.fdopen(descriptor, "w", encoding="utf-8") as backup:
        backup.write(xml)
    return path
