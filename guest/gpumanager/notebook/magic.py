"""`%%gpu`, after `%load_ext gpumanager`."""

from __future__ import annotations

import pickle
import shlex
import sys
from argparse import ArgumentParser
from functools import partial
from typing import Any, NoReturn

import cloudpickle

from gpumanager.client.client import Client
from gpumanager.client.errors import BadRequest
from gpumanager.command.options import add_needs, needs_in
from gpumanager.notebook import cells
from gpumanager.notebook.functions import call_on_gpu


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise BadRequest(f"{message}\n{self.format_usage()}")


def load_ipython_extension(shell: Any) -> None:
    parser = _Parser(prog="%%gpu", add_help=False, allow_abbrev=False)
    add_needs(parser)
    parser.add_argument("--out", metavar="NAME,...", help="bring back only these variables")

    def gpu(line: str, cell: str) -> Any:
        arguments = parser.parse_args(shlex.split(line))
        source = shell.transform_cell(cell)
        if "get_ipython()" in source:
            raise BadRequest("A %%gpu cell is plain Python. For a shell command, use: !biocloud run -- COMMAND")
        own = shell.user_ns.keys() - shell.user_ns_hidden.keys()
        inputs = _packed({name: shell.user_ns[name] for name in cells.names_in(source) & own})
        wanted = None if arguments.out is None else [name.strip() for name in arguments.out.split(",") if name.strip()]
        work = partial(cells.run_cell, source, inputs, wanted)
        results = _unpacked(call_on_gpu(work, Client(), needs_in(arguments, default_label="Notebook cell")))
        value = results.pop(cells.LAST_VALUE, None)
        shell.push(results)
        return None if source.rstrip().endswith(";") else value

    gpu.__doc__ = (
        f"Runs this cell on a GPU, in a child process, and brings back its variables.\n\n{parser.format_help()}"
    )
    shell.register_magic_function(gpu, "cell")


def _packed(inputs: dict[str, Any]) -> bytes:
    """Together, so that two names for one object stay so. One that cannot travel may be one that the cell sets anew."""
    try:
        return bytes(cloudpickle.dumps(inputs))
    except Exception:
        able = {}
        for name, value in inputs.items():
            try:
                cloudpickle.dumps(value)
                able[name] = value
            except Exception as error:
                print(f"biocloud: {name} is not sent to the cell: {error}.", file=sys.stderr)
        return bytes(cloudpickle.dumps(able))


def _unpacked(packed: dict[str, bytes]) -> dict[str, Any]:
    results = {}
    for name, content in packed.items():
        try:
            results[name] = pickle.loads(content)
        except Exception as error:
            print(f"biocloud: {name} is not brought back: {error}.", file=sys.stderr)
    return results
