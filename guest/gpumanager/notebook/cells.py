"""Runs a notebook's cell away from its kernel."""

from __future__ import annotations

import ast
import builtins
import hashlib
import importlib
import linecache
import sys
from collections.abc import Sequence
from contextlib import suppress
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

from gpumanager.notebook import child
from gpumanager.notebook.parcels import Packer, main_namespace

FILENAME = "<%%gpu cell>"
# Not a name that a cell could use.
LAST_VALUE = "the cell's value"
# Sharing one of these ties no two variables together.
UNCHANGING = (str, bytes, int, float, tuple, frozenset, type(None), type, FunctionType, BuiltinFunctionType, ModuleType)


class Results(NamedTuple):
    # A dictionary of variables. The known objects are the parent's definitions, and then the values of `unchanged`.
    packed: bytes
    unchanged: list[str]


class Survey(NamedTuple):
    digest: bytes
    # By id, and kept alive so that no id is used again.
    parts: dict[int, object]


def words_in(source: str) -> tuple[set[str], set[str]]:
    """The variables that it names, and the attributes."""
    nodes = list(ast.walk(ast.parse(source, FILENAME)))
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    return names, {node.attr for node in nodes if isinstance(node, ast.Attribute)}


def run_cell(source: str, inputs: dict[str, Any], submodules: list[str], wanted: list[str] | None) -> Results:
    """In the child. Gives what the cell made or changed, or just what is `wanted`."""
    namespace = main_namespace()
    namespace.update(inputs)
    for name in submodules:
        with suppress(ImportError):
            importlib.import_module(name)
    vars(builtins).setdefault("display", lambda *values, **_: print(*map(repr, values), sep="\n"))
    before = {name: (namespace[name], _survey(namespace[name]).digest) for name in _variables(namespace)}
    _execute(source, namespace)
    surveys = {}
    for name in _variables(namespace) if wanted is None else [*wanted, *namespace.keys() & {LAST_VALUE}]:
        try:
            surveys[name] = _survey(namespace[name])
        except Exception as error:
            # One file handle must not cost the results of an hour.
            cause = "the cell did not set it" if name not in namespace else error
            print(f"biocloud: {name} is not brought back: {cause}.", file=sys.stderr)
    unchanged = _unchanged(surveys, before, namespace)
    known = [*child.definitions, *(namespace[name] for name in unchanged)]
    changed = {name: namespace[name] for name in surveys if name not in unchanged}
    return Results(Packer(known, namespace).pack(changed), unchanged)


def _variables(namespace: dict[str, Any]) -> list[str]:
    return [name for name, value in namespace.items() if name[:2] != "__" and not isinstance(value, ModuleType)]


def _execute(source: str, namespace: dict[str, Any]) -> None:
    linecache.cache[FILENAME] = (len(source), None, source.splitlines(keepends=True), FILENAME)
    tree = ast.parse(source, FILENAME)
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, FILENAME, "exec"), namespace)
    if isinstance(last, ast.Expr):
        namespace[LAST_VALUE] = eval(compile(ast.Expression(last.value), FILENAME, "eval"), namespace)


def _survey(value: object) -> Survey:
    parts: dict[int, object] = {}

    def note(part: object) -> None:
        if not isinstance(part, UNCHANGING) and not type(part).__name__.lower().endswith("dtype"):
            parts[id(part)] = part

    packer = Packer(child.definitions, main_namespace())
    packer.on_each = note
    return Survey(hashlib.blake2b(packer.pack(value)).digest(), parts)


def _unchanged(surveys: dict[str, Survey], before: dict[str, tuple[object, bytes]], now: dict[str, Any]) -> list[str]:
    """Those that need not travel. One whose inner part a changed one shares, as an optimiser does a model's, must."""
    staying: Sequence[str] = [
        name
        for name in surveys.keys() & before.keys()
        if now[name] is before[name][0] and surveys[name].digest == before[name][1]
    ]
    while True:
        leaving = {part for name in surveys.keys() - set(staying) for part in surveys[name].parts}
        free = [name for name in staying if id(now[name]) in leaving or leaving.isdisjoint(surveys[name].parts)]
        if len(free) == len(staying):
            return free
        staying = free
