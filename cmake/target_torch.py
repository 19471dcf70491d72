"""Finds the torch that a wheel must be built for: the one in the environment it is meant for.

Listing torch under ``build-system.requires`` would build against the newest release, whatever the
user has. So this looks through build isolation, asks for a torch only where there is none, and
pins the wheel to the minor version that it found. The `dynamic_` functions are
scikit-build-core's hooks; CMake runs the file to get the folder.
"""

import os
import runpy
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

_SUPPORTED_TORCH = "torch>=2.10"
_PRINT_FOLDER = "import importlib.util as u; print(u.find_spec('torch').origin)"


def find_torch() -> Path | None:
    # pip isolates by environment variables, which -E ignores. Others use a separate interpreter.
    interpreters = [[sys.executable], [sys.executable, "-E"]]
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        python = Path(os.environ.get(variable, ""), "bin/python")
        if variable in os.environ and python.exists():
            interpreters.append([str(python), "-E"])
    for interpreter in interpreters:
        result = subprocess.run(
            [*interpreter, "-c", _PRINT_FOLDER], capture_output=True, text=True, check=False
        )
        if result.returncode == 0:
            return Path(result.stdout.strip()).parent
    return None


def torch_to_fetch() -> list[str]:
    return [] if find_torch() else [_SUPPORTED_TORCH]


def dynamic_metadata(
    _settings: Mapping[str, object], _project: Mapping[str, object]
) -> dict[str, list[str]]:
    folder = find_torch()
    # scripts/build_wheel.py sets the variable, as its wheel serves every supported version.
    if folder is None or "LOSSOPS_PREBUILT" in os.environ:
        return {"dependencies": [_SUPPORTED_TORCH]}
    major, minor, *_ = runpy.run_path(str(folder / "version.py"))["__version__"].split(".")
    return {"dependencies": [f"torch=={major}.{minor}.*"]}


def dynamic_wheel(_settings: Mapping[str, object]) -> dict[str, bool]:
    """Tells installers that the sdist's pin does not bind the wheels built from it."""
    return {"dependencies": True}


if __name__ == "__main__":
    print(find_torch() or "")
