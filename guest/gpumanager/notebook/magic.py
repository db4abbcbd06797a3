"""`%%gpu`, after `%load_ext gpumanager`."""

from __future__ import annotations

import shlex
import sys
from argparse import ArgumentParser
from functools import partial
from types import ModuleType
from typing import Any, NoReturn

from gpumanager.client.client import Client
from gpumanager.client.errors import BadRequest
from gpumanager.command.options import add_needs, needs_in
from gpumanager.notebook import cells
from gpumanager.notebook.functions import call_on_gpu
from gpumanager.notebook.parcels import Packer, Unpacker


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadRequest(f"{message}\n{self.format_usage()}")


def load_ipython_extension(shell: Any) -> None:
    parser = _Parser(prog="%%gpu", add_help=False, allow_abbrev=False)
    add_needs(parser)
    parser.add_argument("--quiet", action="store_true", help="show only warnings")
    parser.add_argument("--out", metavar="NAME,...", help="bring back only these variables")

    def gpu(line: str, cell: str) -> Any:
        arguments = parser.parse_args(shlex.split(line))
        source = shell.transform_cell(cell)
        if "get_ipython()" in source:
            raise BadRequest("A %%gpu cell is plain Python. For a shell command, use: !biocloud run -- COMMAND")
        own = shell.user_ns.keys() - shell.user_ns_hidden.keys()
        names, attributes = cells.words_in(source)
        inputs = {name: shell.user_ns[name] for name in sorted(names & own) if _can_travel(name, shell.user_ns[name])}
        packages = tuple(f"{value.__name__}." for value in inputs.values() if isinstance(value, ModuleType))
        submodules = [
            name for name in sys.modules if name.startswith(packages) and name.rpartition(".")[2] in attributes
        ]
        wanted = None if arguments.out is None else [name.strip() for name in arguments.out.split(",") if name.strip()]
        needs = {**needs_in(arguments, default_label="Notebook cell"), "progress": not arguments.quiet}
        work = partial(cells.run_cell, source, inputs, submodules, wanted)
        (packed, unchanged), definitions = call_on_gpu(work, Client(), needs)
        known = [*definitions, *map(shell.user_ns.get, unchanged)]
        results = Unpacker(packed, known, shell.user_ns).load()
        value = results.pop(cells.LAST_VALUE, None)
        shell.push(results)
        return None if source.rstrip().endswith(";") else value

    gpu.__doc__ = (
        f"Runs this cell on a GPU, in a child process, and brings back its variables.\n\n{parser.format_help()}"
    )
    shell.register_magic_function(gpu, "cell")


def _can_travel(name: str, value: object) -> bool:
    """One that cannot may be one that the cell sets anew."""
    try:
        Packer().pack(value)
    except Exception as error:
        print(f"biocloud: {name} is not sent to the cell: {error}.", file=sys.stderr)
        return False
    return True
