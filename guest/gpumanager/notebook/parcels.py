"""Pickling between a parent and its child, so that both ends behave like one interpreter.

Left to itself, cloudpickle gives each function a private copy of its globals, and overwrites a class whose instance
comes back. Here the functions of `__main__` share the `__main__` of whichever end they are at, and what the parent
sent returns by reference.
"""

from __future__ import annotations

import io
import mmap
import pickle
import sys
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import cloudpickle

MAIN = "__main__"


class Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, known: Sequence[object] = (), main: dict[str, Any] | None = None) -> None:
        """The other end has the `known` objects already. `main` is the namespace that stands for its own."""
        self._file = io.BytesIO()
        super().__init__(self._file)
        self._known = {id(value): number for number, value in enumerate(known)}
        self._stand_in = {"__name__": MAIN}
        if main is not None:
            self.globals_ref[id(main)] = self._stand_in
        self.on_each: Callable[[object], None] | None = None

    def pack(self, *values: object) -> bytes:
        for value in values:
            self.dump(value)
        return self._file.getvalue()

    def persistent_id(self, value: object) -> int | str | None:
        if value is self._stand_in:
            return MAIN
        if self.on_each is not None:
            self.on_each(value)
        return self._known.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        # Loading an array that is on the GPU would make the parent open the card.
        if hasattr(type(value), "__cuda_array_interface__") and (copy := _on_the_host(value)) is not value:
            return _same, (copy,)
        if type(value).__name__ == "memmap" and value.filename and value.mode in ("r+", "w+"):
            return _reopened(value)
        return super().reducer_override(value)


class Unpacker(pickle.Unpickler):
    def __init__(self, content: bytes, known: Sequence[object], main: dict[str, Any]) -> None:
        super().__init__(io.BytesIO(content))
        self._known = known
        self._main = main

    def persistent_load(self, name: int | str) -> object:
        return self._known[name] if isinstance(name, int) else self._main


def main_namespace() -> dict[str, Any]:
    """In a notebook, this holds its variables."""
    return vars(sys.modules[MAIN])


def pack_with_definitions(value: object) -> tuple[bytes, list[Any]]:
    """Two pickles in one: the value, and then a list of the classes and functions of `__main__` that it took along."""
    found: dict[int, Any] = {}

    def note(one: object) -> None:
        if isinstance(one, (type, FunctionType)) and one.__module__ == MAIN:
            found[id(one)] = one

    packer = Packer(main=main_namespace())
    packer.on_each = note
    packer.pack(value)
    definitions = list(found.values())
    return packer.pack(definitions), definitions


def _on_the_host(array: Any) -> Any:
    if hasattr(array, "is_cuda"):
        if not array.is_cuda:
            return array
        # PyTorch. A model's weights must stay parameters.
        copy = array.detach().cpu()
        return type(array)(copy, array.requires_grad) if type(array).__name__ == "Parameter" else copy
    # CuPy, Numba, and then JAX.
    return next((getattr(array, way)() for way in ("get", "copy_to_host", "__array__") if hasattr(array, way)), array)


def _reopened(array: Any) -> tuple[Any, tuple[object, ...]]:
    """What is written to a copy would never reach the file."""
    if not isinstance(array.base, mmap.mmap):
        raise pickle.PicklingError("it is a part of a writable memmap, which must be sent whole")
    order = "C" if array.flags.c_contiguous else "F"
    return type(array), (array.filename, array.dtype, "r+", array.offset, array.shape, order)


def _same(value: Any) -> Any:
    return value
