"""The child's side: `python -m gpumanager.notebook.child FOLDER` does the work there, and leaves its outcome."""

from __future__ import annotations

import io
import pickle
import sys
import traceback
from pathlib import Path
from typing import Any

import cloudpickle

WORK, OUTCOME = "work", "outcome"


class HostPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Copies arrays off the GPU. Otherwise loading them would make the parent open the card."""

    def reducer_override(self, value: Any) -> Any:
        if hasattr(type(value), "__cuda_array_interface__") and (copy := _on_the_host(value)) is not value:
            return _same, (copy,)
        return super().reducer_override(value)


def pack(value: object) -> bytes:
    HostPickler(packed := io.BytesIO()).dump(value)
    return packed.getvalue()


def _on_the_host(array: Any) -> Any:
    if hasattr(array, "is_cuda"):
        if not array.is_cuda:
            return array
        # PyTorch. A model's weights must stay parameters.
        copy = array.detach().cpu()
        return type(array)(copy, array.requires_grad) if type(array).__name__ == "Parameter" else copy
    # CuPy, Numba, and then JAX.
    return next((getattr(array, way)() for way in ("get", "copy_to_host", "__array__") if hasattr(array, way)), array)


def _same(value: Any) -> Any:
    return value


def main(folder: Path) -> None:
    try:
        result, error, trace = pack(pickle.loads((folder / WORK).read_bytes())()), None, ""
    except (Exception, SystemExit) as raised:
        result, error, trace = b"", _travelling(raised), traceback.format_exc()
    (folder / OUTCOME).write_bytes(pickle.dumps((result, error, trace)))


def _travelling(error: BaseException) -> bytes:
    try:
        pickle.loads(packed := pack(error))
    except Exception:
        return pack(RuntimeError(f"{type(error).__name__}: {error}"))
    return packed


if __name__ == "__main__":
    # Under its own name, so that the parent can find what it pickles.
    from gpumanager.notebook import child

    child.main(Path(sys.argv[1]))
