import shutil
import subprocess
from pathlib import Path


def build_stand_in(directory, *flags):
    """Put `directory` on LD_LIBRARY_PATH, and pynvml and the CUDA check load the stand-in."""
    source, library = Path(__file__).with_name("stand_in.c"), directory / "libnvidia-ml.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-Wall", *flags, "-o", library, source], check=True)
    shutil.copy(library, directory / "libcuda.so.1")
