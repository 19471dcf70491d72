"""Runs commands, and the examples in docs/deployment.md, the way a user would."""

import os
import subprocess
import sys
from pathlib import Path

import torch
from harness import pages

import lossops

ROOT = Path(__file__).resolve().parents[2]
LIBRARY = Path(lossops.library_path())
BUILD = LIBRARY.parent
MINOR_VERSION = ".".join(torch.__version__.split(".")[:2])
DEVICE = "cuda" if torch.cuda.is_available() and lossops.build_info.cuda else "cpu"

EXAMPLES = pages.examples("deployment.md")

#: Variables under which Python imports this checkout's package and examples.
IN_CHECKOUT = {"PYTHONPATH": f"{ROOT}:{ROOT / 'python_shim'}", "LOSSOPS_LIBRARY": LIBRARY}


def run(command, folder, python=sys.executable, check=True, **variables):
    """Runs a shell command with `python` activated, and nothing that points to this checkout."""
    hidden = {"PYTHONPATH", "LOSSOPS_LIBRARY", "MAKEFLAGS", "VIRTUAL_ENV"}
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    environment |= {name: str(value) for name, value in variables.items()}
    environment["PATH"] = f"{Path(python).parent}:{environment['PATH']}"
    if (Path(python).parents[1] / "pyvenv.cfg").exists():
        environment["VIRTUAL_ENV"] = str(Path(python).parents[1])
    if "PYTEST_XDIST_WORKER" in os.environ:
        environment["OMP_NUM_THREADS"] = "1"  # The other workers have the other cores.
    done = subprocess.run(
        ["bash", "-ec", command], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert not check or done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"[-8000:]
    return done


def write_examples(folder, *names):
    folder.mkdir(exist_ok=True)
    for name in names:
        (folder / name).write_text(EXAMPLES[name])


def numbers_in(output):
    """The last word of each line."""
    return [float(line.split()[-1]) for line in output.splitlines()]


def assert_trains(done):
    before, after = numbers_in(done.stdout)
    assert 0 < after < before


def path_without_nvcc():
    """PATH as on a machine with no CUDA toolkit."""
    folders = os.environ["PATH"].split(":")
    return ":".join(folder for folder in folders if not Path(folder, "nvcc").exists())


def without_a_toolkit(folder):
    """Variables under which the build finds nvcc nowhere."""
    toolchain = folder / "no_toolkit.cmake"
    toolchain.write_text("set(CMAKE_IGNORE_PATH /usr/local/cuda/bin)")
    unset = dict.fromkeys(["CMAKE_ARGS", "CUDACXX", "CUDA_HOME", "CUDA_PATH"], "")
    return unset | {"PATH": path_without_nvcc(), "CMAKE_TOOLCHAIN_FILE": toolchain}
