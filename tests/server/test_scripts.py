"""The set-up that scripts/run and scripts/test share. A recorder takes pip's place, so nothing is downloaded."""

import os
import shutil
import subprocess

import pytest

from gpuadmin.drivers.registry import INSTALL_LIBVIRT
from tests.support.server import ROOT

RECORDING_PYTHON = """#!/bin/bash
case "$*" in
  *"pip install"*) cat "${@: -1}" >>"$0.installed" ;;
  *"import libvirt"*) exit 1 ;;
  *manage.py*) echo "${@:2}" ;;
esac
"""


def write_program(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def run(tmp_path):
    checkout = tmp_path / "a folder with spaces"
    shutil.copytree(ROOT / "scripts", checkout / "scripts")
    shutil.copy(ROOT / "requirements.txt", checkout)
    for program in ("python", "pip"):
        write_program(checkout / ".venv/bin" / program, RECORDING_PYTHON)
    write_program(tmp_path / "bin/cc", "#!/bin/sh\n")

    def run(has_headers):
        write_program(tmp_path / "bin/pkg-config", f"#!/bin/sh\nexit {int(not has_headers)}\n")
        installed = checkout / ".venv/bin/python.installed"
        installed.write_text("")
        environment = os.environ | {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
        done = subprocess.run([checkout / "scripts/run", "--demo"], env=environment, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, "serve --demo\n"), done.stderr
        return installed.read_text(), done.stderr

    return run


def test_without_libvirts_headers_it_still_starts_and_installs_the_binding_once_they_arrive(run):
    installed, said = run(has_headers=False)
    assert "Django==" in installed
    assert "libvirt-python==" not in installed
    assert INSTALL_LIBVIRT in said

    installed, said = run(has_headers=True)
    assert installed.startswith("libvirt-python==")
    assert INSTALL_LIBVIRT not in said
    assert run(has_headers=True) == ("", "")
