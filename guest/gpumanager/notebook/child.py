"""The child's side: `python -m gpumanager.notebook.child FOLDER` does the work there, and leaves its outcome."""

from __future__ import annotations

import pickle
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from gpumanager.notebook.parcels import MAIN, Packer, Unpacker, main_namespace

WORK, OUTCOME = "work", "outcome"

# The classes and functions that the parent sent, in the order in which it lists them.
definitions: list[Any] = []


def main(folder: Path) -> None:
    sys.modules[MAIN] = ModuleType(MAIN)
    try:
        value = _load(folder / WORK)()
        result, error, trace = Packer(definitions).pack(value), None, ""
    except (Exception, SystemExit) as raised:
        result, error, trace = b"", _travelling(raised), traceback.format_exc()
    (folder / OUTCOME).write_bytes(pickle.dumps((result, error, trace)))


def _load(path: Path) -> Any:
    unpacker = Unpacker(path.read_bytes(), (), main_namespace())
    work = unpacker.load()
    definitions.extend(unpacker.load())
    # Where `pickle`, and so multiprocessing and `torch.save`, will look for them.
    for definition in definitions:
        if definition.__qualname__.isidentifier():
            main_namespace().setdefault(definition.__qualname__, definition)
    return work


def _travelling(error: BaseException) -> bytes:
    try:
        Unpacker(packed := Packer(definitions).pack(error), definitions, {}).load()
    except Exception:
        return Packer().pack(RuntimeError(f"{type(error).__name__}: {error}"))
    return packed


if __name__ == "__main__":
    # Under its own name, since `__main__` is about to become the parent's.
    from gpumanager.notebook import child

    child.main(Path(sys.argv[1]))
