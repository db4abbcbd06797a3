import subprocess
from pathlib import Path


def build_stand_in(directory):
    """Put `directory` on LD_LIBRARY_PATH, and pynvml loads the stand-in."""
    source = Path(__file__).with_name("stand_in.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-Wall", "-o", directory / "libnvidia-ml.so.1", source], check=True)
