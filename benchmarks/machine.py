"""The hardware, the versions, and the memory bandwidth that sets the floors."""

import datetime
import importlib.metadata
import os
import platform
from pathlib import Path
from typing import Any

import torch

from benchmarks import timing


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def _versions() -> dict[str, str | None]:
    versions = {"python": platform.python_version(), "cuda": torch.version.cuda}
    peers = ("liger-kernel", "quack-kernels", "cut-cross-entropy", "trl")
    for package in ("torch", "triton", "transformers", *peers):
        try:
            versions[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            versions[package] = None
    return versions


def _bandwidth(device: str) -> dict[str, float]:
    source = torch.rand(2**29 if device == "cuda" else 2**26, device=device)
    result = source.neg()
    source.sum()
    method = timing.queued if device == "cuda" else timing.wall
    timers = {"read": method(source.sum), "copy": method(lambda: torch.neg(source, out=result))}
    times = timing.medians(timers, 15)
    return {
        "read_gb_s": source.nbytes / times["read"] / 1e3,
        "copy_gb_s": 2 * source.nbytes / times["copy"] / 1e3,
    }


def describe(device: str) -> dict[str, Any]:
    return {
        "date": datetime.datetime.now(datetime.timezone.utc).date().isoformat(),
        "device": device,
        "hardware": torch.cuda.get_device_name() if device == "cuda" else _processor(),
        "processor": _processor(),
        "instruction_set": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "glibc_tunables": os.environ.get("GLIBC_TUNABLES"),
        "versions": _versions(),
        **_bandwidth(device),
    }
