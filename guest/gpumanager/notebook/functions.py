"""The parent's side: takes a GPU, has a child do the work, streams its output, and brings back the result."""

from __future__ import annotations

import codecs
import os
import pickle
import selectors
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

from gpumanager.children import ending_with_us
from gpumanager.client.client import Client
from gpumanager.client.errors import BadRequest, BioCloudError
from gpumanager.client.times import Duration
from gpumanager.notebook import child, parcels

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

STOP_SECONDS = 10


class InChild(Exception):
    """The traceback from the child, as the cause of the exception that it raised."""


def on_gpu(
    count: int = 1, duration: Duration = "1h", *, client: Client | None = None, **options: Any
) -> Callable[[Function], Function]:
    """Each call of the function takes a GPU and runs in a child process. `options` are those of `Client.gpu`."""
    if callable(count):
        raise TypeError("Write @on_gpu(), with the brackets.")

    def decorate(function: Function) -> Function:
        @wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            needs = {"count": count, "duration": duration, "label": function.__name__, **options}
            return call_on_gpu(partial(function, *arguments, **keywords), client or Client(), needs)[0]

        return cast(Function, call)

    return decorate


def call_on_gpu(work: Callable[[], Result], client: Client, needs: dict[str, Any]) -> tuple[Result, list[Any]]:
    """Returns its result, and the definitions that went with it. No GPU is held while they are packed and unpacked."""
    with tempfile.TemporaryDirectory(prefix="biocloud-") as name:
        folder = Path(name)
        try:
            packed, definitions = parcels.pack_with_definitions(work)
        except (pickle.PicklingError, TypeError) as error:
            raise BadRequest(f"This cannot be sent to a child process: {error}. Make that object inside it.") from error
        (folder / child.WORK).write_bytes(packed)
        del packed
        with client.gpu_for_a_child(**needs) as reservation:
            code = _run_child(folder, reservation.environment)
            if not (folder / child.OUTCOME).exists():
                how = f"by signal {-code}" if code < 0 else f"with the code {code}"
                why = reservation.reason if reservation.refresh().state != "active" else ""
                raise BioCloudError(f"The child process ended {how}. {why or 'It may have run out of memory.'}")
        result, raised, trace = pickle.loads((folder / child.OUTCOME).read_bytes())
    if raised is not None:
        raise parcels.Unpacker(raised, definitions, {}).load() from InChild(f"\n{trace}")
    return parcels.Unpacker(result, definitions, {}).load(), definitions


def _run_child(folder: Path, variables: dict[str, str]) -> int:
    command = [sys.executable, "-u", "-m", child.__name__, str(folder)]
    environment = {**os.environ, **variables, "PYTHONPATH": os.pathsep.join(sys.path), "MPLBACKEND": "agg"}
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, preexec_fn=ending_with_us()
    ) as process:
        try:
            _relay(process)
        except BaseException:
            process.terminate()
            try:
                process.wait(STOP_SECONDS)
            finally:
                process.kill()
            raise
    return process.returncode


def _relay(process: subprocess.Popen[bytes]) -> None:
    """Until it has ended, even if something that it left running keeps its pipes open."""
    with selectors.DefaultSelector() as selector:
        for source, sink in ((process.stdout, sys.stdout), (process.stderr, sys.stderr)):
            decoder = codecs.getincrementaldecoder("utf-8")("replace")
            selector.register(cast(Any, source), selectors.EVENT_READ, (decoder, sink))
        while selector.get_map():
            has_ended = process.poll() is not None
            for key, _ in selector.select(0 if has_ended else 0.2):
                # A pipe holds no more than this, so one read after the end gets all that the child wrote.
                data, (decoder, sink) = os.read(key.fd, 1 << 20), key.data
                sink.write(decoder.decode(data, final=not data))
                sink.flush()
                if not data:
                    selector.unregister(key.fileobj)
            if has_ended:
                return
