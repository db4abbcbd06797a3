"""Which VM this is. Only root can ask the firmware, so the agent passes the answer on."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from gpumanager.agent import xen

NOTE = "run/gpumanager/vm-uuid"


def publish(root: Path) -> None:
    """libvirt gives a VM's UUID to Xen, or else to its firmware."""
    source = "sys/hypervisor/uuid" if xen.is_guest(root) else "sys/class/dmi/id/product_uuid"
    with suppress(OSError):
        uuid, note = (root / source).read_text(), root / NOTE
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(uuid.lower())
        note.parent.chmod(0o755)
        note.chmod(0o644)


def this_vm(root: Path = Path("/")) -> str | None:
    with suppress(OSError):
        return (root / NOTE).read_text().strip() or None
    return None
