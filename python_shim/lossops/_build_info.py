"""Reads what a library was built with from its file, and checks that against the running torch."""

import json
import mmap
from dataclasses import dataclass
from pathlib import Path

import torch

# Written by ops/core/build_info.cpp.
_RECORD_MARKER = b"lossops build record: "


@dataclass(frozen=True)
class BuildInfo:
    """Versions that the library was built with. The CUDA fields are empty in a CPU-only build."""

    version: str
    torch: str
    cuda: str
    cuda_architectures: str


def read_build_info(library: Path) -> BuildInfo:
    if library.stat().st_size > 0:
        with library.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
            marker = image.find(_RECORD_MARKER)
            if marker >= 0:
                record = image[marker + len(_RECORD_MARKER) : image.find(b"\0", marker)]
                return BuildInfo(**json.loads(record))
    raise ImportError(f"{library} is not a lossops library")


def check_compatible(built: BuildInfo) -> None:
    """Raises ImportError if the running torch cannot load a library that was built so."""
    same_torch = built.torch.split(".")[:2] == torch.__version__.split(".")[:2]
    same_cuda = built.cuda.split(".")[0] == (torch.version.cuda or "").split(".")[0]
    if same_torch and (same_cuda or not built.cuda):
        return
    raise ImportError(
        f"lossops was built for {_describe(built.torch, built.cuda)}, but this process has "
        f"{_describe(torch.__version__, torch.version.cuda)}. Rebuild it from its source folder "
        "against this torch: `pip install --force-reinstall --no-deps .`, or `make build`."
    )


def _describe(torch_version: str, cuda_version: str | None) -> str:
    return f"torch {torch_version} " + (f"(CUDA {cuda_version})" if cuda_version else "(CPU only)")
