"""Runs a notebook's cell away from its kernel."""

from __future__ import annotations

import ast
import hashlib
import linecache
import pickle
import sys
from types import ModuleType
from typing import Any

from gpumanager.notebook.child import pack

FILENAME = "<%%gpu cell>"
# Not a name that a cell could use.
LAST_VALUE = "the cell's value"


def names_in(source: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(source, FILENAME)) if isinstance(node, ast.Name)}


def run_cell(source: str, packed_inputs: bytes, wanted: list[str] | None) -> dict[str, bytes]:
    """In the child. Returns what the cell made or changed, or just what is `wanted`, each packed by itself."""
    namespace: dict[str, Any] = {"__name__": "__main__", **pickle.loads(packed_inputs)}
    before = {name: _digest(value) for name, value in namespace.items()} if wanted is None else {}
    linecache.cache[FILENAME] = (len(source), None, source.splitlines(keepends=True), FILENAME)
    tree = ast.parse(source, FILENAME)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, FILENAME, "exec"), namespace)
    if isinstance(last, ast.Expr):
        namespace[LAST_VALUE] = eval(compile(ast.Expression(last.value), FILENAME, "eval"), namespace)
    made = [name for name, value in namespace.items() if name[0] != "_" and not isinstance(value, ModuleType)]
    results = {}
    for name in made if wanted is None else [*wanted, *namespace.keys() & {LAST_VALUE}]:
        try:
            packed = pack(namespace[name])
        except Exception as error:
            # One file handle must not cost the results of an hour.
            cause = "the cell did not set it" if name not in namespace else error
            print(f"biocloud: {name} is not brought back: {cause}.", file=sys.stderr)
            continue
        if hashlib.blake2b(packed).digest() != before.get(name):
            results[name] = packed
    return results


def _digest(value: object) -> bytes:
    return hashlib.blake2b(pack(value)).digest()
