"""Finds and loads liblossops.so."""

import os
import warnings
from pathlib import Path

import torch

from lossops._build_info import (
    check_compatible,
    check_imports,
    minor_version,
    read_build_info,
    unserved_gpu,
)

_FILE_NAME = "liblossops.so"
_PACKAGE = Path(__file__).resolve().parent


def _find_prebuilt() -> Path | None:
    """The library for this torch, if the package is the wheel that has one for each version."""
    folders = {path.name.removeprefix("torch-"): path for path in _PACKAGE.glob("lib/torch-*")}
    if not folders:
        return None
    if folder := folders.get(minor_version(torch.__version__)):
        return folder / _FILE_NAME
    raise ImportError(
        f"lossops was built for torch {', '.join(sorted(folders))}, but this process has torch "
        f"{torch.__version__}. Build it for this torch: get its source, and run `pip install "
        "--force-reinstall --no-deps .` there. That takes a C++ compiler, and nvcc for a GPU."
    )


def _find_library() -> Path:
    # A second copy would register the operators again, which torch answers by aborting.
    for loaded in map(Path, torch.ops.loaded_libraries):
        if loaded.name == _FILE_NAME:
            return loaded
    packaged = _find_prebuilt() or _PACKAGE / "lib" / _FILE_NAME
    if packaged.is_file():
        return packaged
    in_checkout = _PACKAGE.parents[1] / "build" / _FILE_NAME
    library = Path(os.environ.get("LOSSOPS_LIBRARY") or in_checkout)
    if not library.is_file():
        raise ImportError(
            f"{library} does not exist. Build it with `make build`, or set LOSSOPS_LIBRARY to the "
            f"path of {_FILE_NAME}."
        )
    return library.resolve()


def library_path() -> str:
    """The loaded liblossops.so, for ``torch.ops.load_library`` or ``dlopen`` in another process."""
    return str(_library)


_library = _find_library()
build_info = read_build_info(_library)
check_compatible(build_info)
check_imports(_library, build_info)
torch.ops.load_library(library_path())
if _warning := unserved_gpu(build_info):
    warnings.warn(_warning, stacklevel=1)

#: For ``CMAKE_PREFIX_PATH``: where ``find_package(lossops)`` finds an installed library.
cmake_prefix_path = str(_library.parents[1 if build_info.prebuilt else 0] / "cmake")

#: The operators' namespace. Taking it from here guarantees that the library is loaded.
ops = torch.ops.lossops


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)


# The operators' warnings about likely mistakes come through this kernel.
_python_kernels = torch.library.Library("lossops", "IMPL")
_python_kernels.impl("_warn", _warn, "CPU")
