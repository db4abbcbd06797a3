"""How much room a host's GPUs need in a VM. libvirt does not report BAR sizes, so they come from a table."""

import re
from collections.abc import Iterable

from gpuadmin.drivers.libvirt.documents import same_card
from gpuadmin.drivers.libvirt.preparation import Needs
from gpuadmin.drivers.libvirt.setup import GIB, MIB
from gpuadmin.models import Gpu

# Words of the model's name -> BAR1. The first row that matches counts.
LARGEST_BARS = {
    "T4": 256 * MIB,
    "A10G": 32 * GIB,
    "RTX 3090": 32 * GIB,
    "L40S": 64 * GIB,
    "A100 40GB": 64 * GIB,
    "A100": 128 * GIB,
    "H100": 128 * GIB,
    "H200": 256 * GIB,
}
ASSUMED_BAR = 256 * MIB


def largest_bar(gpu: Gpu) -> int | None:
    if gpu.bar_bytes:
        return gpu.bar_bytes
    words = set(re.findall(r"\w+", gpu.model.upper()))
    return next((size for name, size in LARGEST_BARS.items() if set(name.split()) <= words), None)


def needs_of(gpus: Iterable[Gpu], ports: int = 1) -> Needs:
    pool = [gpu for gpu in gpus if gpu.enabled and gpu.present]
    # Cards with a resizable BAR map all their memory. Only an administrator's figure counts, never a guest's.
    bars = [largest_bar(gpu) or gpu.known_memory_bytes or ASSUMED_BAR for gpu in pool]
    addresses = {
        address for gpu in pool for address in (gpu.address, *gpu.companions) if same_card(address, gpu.address)
    }
    return Needs(ports, max(bars, default=ASSUMED_BAR), addresses)
