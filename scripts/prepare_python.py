"""Prints the path of a Python that has the named groups of ``requirements/``, for the Makefile.

That is this Python, if it has them all. Nothing is ever installed into it: missing packages go
into a virtual environment, which shares this Python's torch if it has one.
"""

import argparse
import importlib.util
import re
import shutil
import site
import subprocess
import sys
import zlib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OLDEST_CMAKE = (3, 24)
_PRINT_INSTALLED = "import importlib.metadata as m; print(*(d.name for d in m.distributions()))"
_PRINT_TORCH_PIN = (
    "import importlib.metadata as m; "
    "print(*{f'torch=={d.version}' for d in m.distributions(name='torch')})"
)
#: Not every torch has a release of these to match, and only the comparisons with them need them.
OPTIONAL_GROUP = "peers"


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True).strip()


def read_requirements(file_name: str) -> list[str]:
    requirements = []
    for line in (ROOT / "requirements" / file_name).read_text().splitlines():
        requirements += read_requirements(line[3:]) if line.startswith("-r ") else [line]
    return requirements


def missing_build_tools() -> list[str]:
    """The tools that the system lacks, as the names of their Python packages."""
    missing = [tool for tool in ("cmake", "ninja") if not shutil.which(tool)]
    if "cmake" not in missing:
        version = tuple(map(int, re.findall(r"\d+", output_of("cmake", "--version"))[:2]))
        missing += ["cmake"] if version < OLDEST_CMAKE else []
    return missing


def missing_from(python: Path, requirements: list[str]) -> list[str]:
    installed = output_of(python, "-c", _PRINT_INSTALLED).lower().replace("_", "-").split()
    return [line for line in requirements if re.split("[<=>]", line)[0] not in installed]


def ensure_environment(build: Path) -> Path:
    """Returns the Python of the virtual environment that belongs to this one."""
    has_torch = importlib.util.find_spec("torch") is not None
    # One with its own torch is too large to lose with the build folder.
    folder = build / f"venv-{zlib.crc32(sys.prefix.encode()):08x}" if has_torch else ROOT / ".venv"
    python = folder.absolute() / "bin/python"
    if not python.with_name("pip").exists():
        print(f"lossops: making a virtual environment in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True, stdout=sys.stderr)
        if has_torch:
            packages = output_of(python, "-c", "import site; print(site.getsitepackages()[0])")
            shared = [*site.getsitepackages(), site.getusersitepackages()]
            Path(packages, "base_environment.pth").write_text("\n".join(shared) + "\n")
    return python


def install(python: Path, requirements: list[str]) -> bool:
    """Never replaces torch, as a peer that pins its own would."""
    pin = output_of(python, "-c", _PRINT_TORCH_PIN).split()
    # Most of these modules are never imported, and compiling them all takes minutes.
    command = [str(python), "-m", "pip", "install", "--no-compile", *requirements, *pin]
    return subprocess.run(command, check=False, stdout=sys.stderr).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("groups", nargs="+")
    arguments = parser.parse_args()

    required = missing_build_tools()
    optional: list[str] = []
    for group in arguments.groups:
        (optional if group == OPTIONAL_GROUP else required).extend(
            read_requirements(f"{group}.txt")
        )
    python = Path(sys.executable)
    if missing_from(python, required + optional):
        python = ensure_environment(arguments.build)
        if (missing := missing_from(python, required)) and not install(python, missing):
            sys.exit(f"lossops: could not install {', '.join(missing)}")
        for peer in missing_from(python, optional):
            if not install(python, [peer]):
                print(f"lossops: going on without {peer}", file=sys.stderr)
    print(python)


if __name__ == "__main__":
    main()
