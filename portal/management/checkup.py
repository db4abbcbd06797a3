"""Runs the doctor's checks over one host."""

from collections.abc import Iterator

from gpuadmin import errands
from gpuadmin.drivers.interface import Definition
from gpuadmin.models import Attachment, Host, Vm
from gpuadmin.readiness.findings import Finding, virsh
from gpuadmin.readiness.hardware_checks import check_gpu, check_host
from gpuadmin.readiness.needs import needs_of
from gpuadmin.readiness.vm_checks import check_vm
from portal.management.desk import Desk
from portal.refusals import Conflict


def check_up(host: Host, desk: Desk) -> Iterator[tuple[str, list[Finding]]]:
    """Each subject with its findings. What is not shared, or is no one's, can have advice but no problems."""
    try:
        examined = desk.ask(host, errands.examine)
    except Conflict as refusal:
        fix = f"As the portal's user, check that `{virsh(host)} list` works."
        yield f"Host {host}", [Finding(str(refusal), fix)]
        return
    gpus = list(host.gpus.select_related("held_by", "saved_in"))
    yield f"Host {host}", list(check_host(gpus))
    held = {attachment.gpu_id: attachment for attachment in Attachment.objects.open().filter(gpu__host=host)}
    for gpu in gpus:
        if gpu.present or gpu.enabled:
            findings = check_gpu(gpu, held.get(gpu.pk), examined["host_drivers"])
            yield f"GPU {gpu}{'' if gpu.enabled else ' (disabled)'}", _weighed(findings, gpu.enabled)
    for vm in host.vms.exclude(state=Vm.State.MISSING).select_related("owner"):
        if definition := examined["definitions"].get(str(vm.uuid)):
            findings = check_vm(vm, Definition(**definition), needs_of(gpus))
            yield f"VM {vm} ({vm.owner or 'no owner'})", _weighed(findings, vm.owner is not None)


def _weighed(findings: Iterator[Finding], in_use: bool) -> list[Finding]:
    return [Finding(finding.problem, finding.fix, finding.blocks and in_use) for finding in findings]
