# shellcheck shell=bash
# Sourced by the other scripts: makes .venv, and keeps what is installed there up to date.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv
python=$venv/bin/python

find_python() {
  local candidate
  for candidate in python3 python3.{11..15}; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  echo "BioCloud needs Python 3.11 or later, and none is on the PATH." >&2
  return 1
}

# Debian and Ubuntu ship Python without pip, but anyone may download their wheel of it.
borrow_pip() (
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  cd "$scratch" &&
    apt-get download -qq python3-pip-whl &&
    dpkg -x python3-pip-whl_*.deb . &&
    wheel=$(echo usr/share/python-wheels/pip-*.whl) &&
    "$python" "$wheel/pip" install --quiet --no-index "$wheel"
)

make_venv() {
  local base
  base=$(find_python)
  echo "Making a virtual environment in $venv" >&2
  "$base" -m venv --clear --without-pip "$venv"
  {
    "$python" -m ensurepip --default-pip || "$base" -m pip --python "$python" install pip || borrow_pip
  } >/dev/null 2>&1 && return
  echo "This Python has no pip. Run: sudo apt-get update && sudo apt-get install python3-venv" >&2
  return 1
}

can_build_libvirt_python() {
  pkg-config --exists libvirt 2>/dev/null && command -v cc >/dev/null &&
    "$python" -c 'import os, sys, sysconfig; sys.exit(not os.path.exists(sysconfig.get_path("include") + "/Python.h"))'
}

# install_once NAME REQUIREMENTS: does nothing if these very lines were the last installed under that name.
install_once() {
  local stamp=$venv/installed-$1.txt
  [[ -f $stamp && $(<"$stamp") == "$2" ]] && return
  echo "Installing the $1 requirements" >&2
  echo "$2" >"$stamp.wanted"
  "$python" -m pip install --quiet --disable-pip-version-check --requirement "$stamp.wanted" >&2 || return
  mv "$stamp.wanted" "$stamp"
}

prepare_environment() {
  [[ -x $python && -x $venv/bin/pip ]] || make_venv
  install_once portal "$(grep -v '^libvirt-python' "$root/requirements.txt")"
  if can_build_libvirt_python; then
    install_once libvirt "$(grep '^libvirt-python' "$root/requirements.txt")"
  elif ! "$python" -c 'import libvirt' 2>/dev/null; then
    echo "Without libvirt's headers, only simulated hosts work. To use real ones, run this and start again:" >&2
    echo "  sudo apt-get install libvirt-dev pkg-config gcc python3-dev" >&2
  fi
}

prepare_test_environment() {
  prepare_environment
  install_once test "$(<"$root/tests/requirements.txt")"
}
