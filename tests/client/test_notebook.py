import os
import signal
import threading
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from gpumanager import BadRequest, BioCloudError, on_gpu
from tests.client.conftest import await_released
from tests.support.server import ROOT

pytestmark = pytest.mark.slow


def execute(notebook, **options):
    """In a real kernel. Returns the outputs of each code cell."""
    NotebookClient(notebook, timeout=90, **options).execute()
    return [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]


def text_of(outputs):
    return "".join(one.get("text") or one.get("evalue") or one.data["text/plain"] for one in outputs)


def test_the_example_notebook(live):
    gpus, _, cell, lengths, function, block = execute(nbformat.read(ROOT / "docs/examples/notebook.ipynb", 4))
    assert "<table>" in gpus[0].data["text/html"]
    progress, *streamed = cell
    assert "Has 1 x NVIDIA A100" in progress.data["text/plain"]
    assert text_of(streamed).startswith("Working on GPU-")
    assert (text_of(lengths), text_of(function[-1:])) == ("{'insulin A': 21, 'oxytocin': 9}", "4")
    assert "Released by alice." in block[-1].data["text/html"]
    await_released(live.alice)


def test_what_goes_into_a_cell_and_what_comes_back(live):
    sources = [
        "%load_ext gpumanager\nimport os, threading\n"
        "kernel, found, lock, kept = os.getpid(), [], threading.Lock(), [1]\n"
        "same = kept\ndef double(x): return 2 * x",
        "%%gpu\nfound.append(double(len(kept)))\nlock = threading.Lock()\nos.getpid() != kernel",
        "found, same is kept",
        "%%gpu --out one\none, two = 1, 2",
        "one, 'two' in dir()",
        "%%gpu\nprint('before')\n{}['absent']",
        "%%gpu --four 2h\npass",
        "%%gpu\n!nvidia-smi",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    _, cell, changed, _, chosen, failing, misspelt, shell = map(
        text_of, outputs := execute(notebook, allow_errors=True)
    )
    assert ("lock is not brought back" in cell, cell.endswith("True")) == (True, True)
    assert (changed, chosen) == ("([2], True)", "(1, False)")
    assert ("before" in failing, outputs[5][-1].ename) == (True, "KeyError")
    assert "line 2" in "".join(outputs[5][-1].traceback)
    assert ("--four" in misspelt, "biocloud run" in shell) == (True, True)
    await_released(live.alice)


def test_a_cell_behaves_as_it_would_in_the_kernel(live):
    setup = """%load_ext gpumanager
import pickle, xml.dom.minidom, numpy
from gpumanager import on_gpu
threshold, log, mapped = 1, [], numpy.memmap("out.bin", "uint8", "w+", shape=2)
def score(x):
    log.append(x)
    return x * threshold
class Net:
    def scale(self): return threshold
net, model = Net(), {"weights": [0]}"""
    sources = [
        setup,
        "%%gpu --quiet\nthreshold = 100\n_result, net.trained, optimiser = score(2), True, [model['weights']]\n"
        "mapped[:] = 9\nsaved = len(pickle.dumps(net)) > 0\ndisplay(xml.dom.minidom.__name__)\n"
        "def later(): return threshold",
        "other = on_gpu(progress=False)(lambda: Net())()\nthreshold = 7",
        "%%gpu --quiet\noptimiser[0][0] += 1\nmodel",
        "_result, log, saved, net.trained, net.scale(), other.scale(), type(net) is Net, later(), model",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, sources)))
    _, shown, _, trained, after = map(text_of, execute(notebook))
    assert (shown, trained) == ("'xml.dom.minidom'\n", "{'weights': [1]}")
    assert after == "(200, [2], True, True, 7, 7, True, 7, {'weights': [1]})"
    assert Path("out.bin").read_bytes() == b"\x09\x09"


def test_an_array_on_the_gpu_comes_back_as_a_copy(live):
    @on_gpu()
    def compute():
        class OnTheGpu:
            __cuda_array_interface__ = {}

            def get(self):
                return [1, 2, 3]

        return {"scores": OnTheGpu()}

    assert compute() == {"scores": [1, 2, 3]}


def test_a_child_that_dies_and_work_that_cannot_be_sent_are_explained(live):
    with pytest.raises(BioCloudError, match="ended by signal 9"):
        on_gpu()(lambda: os.kill(os.getpid(), signal.SIGKILL))()
    last = await_released(live.alice)
    with pytest.raises(BadRequest, match="cannot be sent"):
        on_gpu()(lambda lock: None)(threading.Lock())
    assert await_released(live.alice)["id"] == last["id"]


def test_an_interrupt_ends_the_child_and_releases(live, tmp_path):
    @on_gpu()
    def interrupt_the_parent():
        import time

        (tmp_path / "pid").write_text(str(os.getpid()))
        os.kill(os.getppid(), signal.SIGINT)
        time.sleep(600)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            interrupt_the_parent()
    finally:
        signal.signal(signal.SIGINT, handler)
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)
    await_released(live.alice)
