"""Asks CUDA itself, since nvidia-smi can work while CUDA does not. Call this only in a Child."""

from __future__ import annotations

import ctypes

# The errors of cuInit that no other card would cure.
FAULTS_OF_THE_VM = {
    34: "its libcuda is only a stub",
    802: "the system is not ready, which usually means that fabric manager is not running",
    803: "its CUDA library and its kernel driver are of different versions",
    804: "its forward-compatibility CUDA library does not support this card",
}


def why_unusable(bus_id: str) -> tuple[str, bool] | None:
    """The cause, and whether it is surely the VM's; None if CUDA can use the card, or is not installed."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    if error := cuda.cuInit(0):
        cause = FAULTS_OF_THE_VM.get(error)
        return f"cuInit failed with error {error}" + (f": {cause}." if cause else "."), cause is not None
    if error := cuda.cuDeviceGetByPCIBusId(ctypes.byref(ctypes.c_int()), bus_id.encode()):
        return f"CUDA does not list the card (error {error}).", False
    return None
