"""Reads what a library was built with from its file, and checks that against the running torch."""

import ctypes
import json
import mmap
from dataclasses import dataclass
from pathlib import Path

import torch

# ops/startup/build_info.cpp and ops/startup/torch_imports.h define these.
_BUILD_MARKER = b"lossops build record: "
_IMPORTS_MARKER = b"lossops imports: "

_REBUILD = (
    "Rebuild it from its source folder against this torch: "
    "`pip install --force-reinstall --no-deps .`, or `make build`."
)


@dataclass(frozen=True)
class BuildInfo:
    """Versions that the library was built with. The CUDA fields are empty in a CPU-only build."""

    version: str
    torch: str
    cuda: str
    cuda_architectures: str
    #: The reason why a build is CPU-only. It is empty in a CUDA build.
    why_no_cuda: str = ""
    #: The version that the linear losses' tuned path was built with, or else why it was not.
    cutlass: str = ""
    why_no_cutlass: str = ""
    #: Whether this is the wheel of `make wheel`, which serves torch with any CUDA or with none.
    prebuilt: bool = False


def minor_version(version: str) -> str:
    return ".".join(version.split(".")[:2])


def _read_record(library: Path, marker: bytes) -> str:
    """The text that follows `marker` in the file, or nothing."""
    if library.stat().st_size > 0:
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
            start = image.find(marker)
            if start >= 0:
                return image[start + len(marker) : image.find(b"\0", start)].decode()
    return ""


def read_build_info(library: Path) -> BuildInfo:
    if record := _read_record(library, _BUILD_MARKER):
        return BuildInfo(**json.loads(record))
    raise ImportError(f"{library} is not a lossops library")


def check_compatible(built: BuildInfo) -> None:
    """Raises ImportError if the running torch cannot load a library that was built so."""
    same_torch = minor_version(built.torch) == minor_version(torch.__version__)
    same_cuda = built.cuda.split(".")[0] == (torch.version.cuda or "").split(".")[0]
    if same_torch and (same_cuda or not built.cuda or (built.prebuilt and not torch.version.hip)):
        return
    raise ImportError(
        f"lossops was built for {_describe(built.torch, built.cuda)}, but this process has "
        f"{_describe(torch.__version__, torch.version.cuda)}. {_REBUILD}"
    )


def check_imports(library: Path, built: BuildInfo) -> None:
    """Raises ImportError if the running torch lacks a symbol that the library imports."""
    # A lookup in torch's extension module also searches the libraries that it links.
    running = ctypes.CDLL(torch._C.__file__)
    for name in _read_record(library, _IMPORTS_MARKER).split():
        # A CPU-only torch has no tensor that could reach c10::cuda, mangled as 3c104cuda.
        if not hasattr(running, name) and (torch.version.cuda or "3c104cuda" not in name):
            raise ImportError(
                f"lossops was built for torch {built.torch}, but this process has a torch that "
                f"lacks {name}. {_REBUILD}"
            )


def unserved_gpu(built: BuildInfo) -> str:
    """Explains that there is a GPU and the build has no kernels for it, or returns nothing."""
    # Unlike `is_available`, `device_count` leaves CUDA usable in a forked child.
    if built.cuda or not torch.version.cuda or torch.cuda.device_count() == 0:
        return ""
    return (
        f"lossops cannot take CUDA tensors: it was built for the CPU only, as {built.why_no_cuda}. "
        f"Set CUDA_HOME to a CUDA {torch.version.cuda.split('.')[0]} toolkit. {_REBUILD}"
    )


def _describe(torch_version: str, cuda_version: str | None) -> str:
    return f"torch {torch_version} " + (f"(CUDA {cuda_version})" if cuda_version else "(CPU only)")
