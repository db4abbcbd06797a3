"""What administrators do to hosts, GPUs and VMs."""

import re
from datetime import datetime

from django.contrib.auth.models import User
from django.db import transaction

from gpuadmin.drivers import refusals
from gpuadmin.drivers.registry import check_uri
from gpuadmin.locking import announce_change, changing, locked, save_changes
from gpuadmin.models import Gpu, Host, Vm
from portal.access import require_administrator
from portal.actions import audit
from portal.models import Reservation
from portal.refusals import Conflict, Invalid

URI_LENGTH = 500


def add_host(actor: User | None, name: str, uri: str, *, now: datetime) -> Host:
    """Only records it. The scheduler connects, and discovers its GPUs and VMs."""
    require_administrator(actor)
    if not re.fullmatch(r"\w[\w.-]{0,62}", name):
        raise Invalid(f"{name!r} cannot name a host. Use up to 63 letters, digits, dots and dashes.", field="name")
    with transaction.atomic():
        if Host.objects.filter(name=name).exists():
            raise Conflict(f"There is already a host named {name}.", field="name")
        _check_new_uri(uri)
        host = Host.objects.create(name=name, uri=uri)
        audit.record(actor, "host.added", f"{name} at {uri}.", now)
        announce_change(host)
    return host


def set_host_uri(actor: User | None, host_id: int, uri: str, *, now: datetime) -> None:
    """For the same machine at a new address. Its GPUs, VMs and reservations stay as they are."""
    require_administrator(actor)
    with changing(host_id) as host:
        if uri != host.uri:
            _check_new_uri(uri)
            save_changes(host, uri=uri, state=Host.State.CONNECTING, problem="")
            audit.record(actor, "host.uri_set", f"{host.name} at {uri}.", now)


def remove_host(actor: User | None, host_id: int, *, now: datetime) -> None:
    """Takes back a host that was added by mistake."""
    require_administrator(actor)
    with locked(host_id) as host:
        if Reservation.objects.filter(vm__host=host).exists():
            raise Conflict(f"{host.name} has had reservations, whose records are kept. Disable its GPUs instead.")
        audit.record(actor, "host.removed", f"{host.name} at {host.uri}.", now)
        announce_change(host)
        host.delete()


def set_gpu_enabled(actor: User | None, gpu: Gpu, enabled: bool, *, now: datetime) -> None:
    """Disabling a GPU that is in use lets its reservation run to the end."""
    require_administrator(actor)
    with changing(gpu.host_id) as host:
        gpu.refresh_from_db()
        if enabled and not gpu.enabled:
            _check_can_enable(gpu)
        if save_changes(gpu, enabled=enabled):
            audit.record(actor, "gpu.enabled" if enabled else "gpu.disabled", f"{gpu} on {host}.", now)


def set_gpu_memory(actor: User | None, gpu: Gpu, memory_bytes: int | None, *, now: datetime) -> None:
    require_administrator(actor)
    with changing(gpu.host_id) as host:
        gpu.refresh_from_db()
        if save_changes(gpu, known_memory_bytes=memory_bytes):
            audit.record(actor, "gpu.memory_set", f"{gpu} on {host}: {memory_bytes} bytes.", now)


def set_vm_owner(actor: User | None, vm: Vm, owner: User | None, *, now: datetime) -> None:
    """The scheduler then ends whatever the previous owner had reserved for it."""
    require_administrator(actor)
    with changing(vm.host_id) as host:
        vm.refresh_from_db()
        if save_changes(vm, owner=owner):
            audit.record(actor, "vm.owner_set", f"{vm} on {host} belongs to {owner or 'no one'}.", now)


def set_vm_agentless(actor: User | None, vm: Vm, agentless: bool, *, now: datetime) -> None:
    require_administrator(actor)
    with changing(vm.host_id) as host:
        vm.refresh_from_db()
        if save_changes(vm, agentless=agentless):
            audit.record(actor, "vm.agent_ignored" if agentless else "vm.agent_heeded", f"{vm} on {host}.", now)


def _check_new_uri(uri: str) -> None:
    if len(uri) > URI_LENGTH:
        raise Invalid(f"A host's URI can have at most {URI_LENGTH} characters.", field="uri")
    try:
        check_uri(uri)
    except ValueError as error:
        raise Invalid(str(error), field="uri") from error
    if twin := Host.objects.filter(uri=uri).first():
        raise Conflict(f"{uri} is already the host {twin.name}.", field="uri")


def _check_can_enable(gpu: Gpu) -> None:
    if not gpu.present:
        raise Conflict(f"{gpu} is no longer in its host.", field="enabled")
    if gpu.iommu_group is None:
        raise Conflict(str(refusals.no_iommu()), field="enabled")
    if sibling := gpu.host.gpus.filter(enabled=True, present=True, iommu_group=gpu.iommu_group).first():
        raise Conflict(
            f"{gpu} shares IOMMU group {gpu.iommu_group} with the enabled GPU at {sibling.address}. "
            "A group cannot be split between VMs, so only one of them can be enabled.",
            field="enabled",
        )
