"""Prints what lossops was built with, and checks each operator on each device."""

import argparse
import platform
import sys

import torch

from lossops._build_info import unserved_gpu
from lossops._library import build_info, library_path, ops
from lossops._self_check import check, sample_calls


def _print_versions() -> None:
    cuda = f"{build_info.cuda}, architectures {build_info.cuda_architectures}"
    no_cutlass = (
        f"none, as {build_info.why_no_cutlass}: the linear losses have the general path only"
    )
    facts = {
        "lossops": build_info.version,
        "library": library_path(),
        "python": platform.python_version(),
        "torch": f"{torch.__version__} (built for {build_info.torch})",
        "CUDA": cuda if build_info.cuda else f"not built, as {build_info.why_no_cuda}",
        "CUTLASS": build_info.cutlass or no_cutlass,
        "CPU kernels": f"{ops._cpu_isa()}, {torch.get_num_threads()} threads",
    }
    for name, value in facts.items():
        print(f"{name:<12} {value}")


def _check_device(device: torch.device, title: str) -> bool:
    print(f"\n{title}")
    passed = True
    for loss, inputs in sample_calls().items():
        outcome = "ok"
        try:
            check(loss, inputs, device)
        except (AssertionError, RuntimeError) as error:
            passed, outcome = False, f"FAILED: {error}"
        print(f"  {loss.__name__:<32} {outcome}")
    return passed


def main() -> int:
    argparse.ArgumentParser(prog="python -m lossops", description=__doc__).parse_args()
    _print_versions()
    results = [_check_device(torch.device("cpu"), "cpu")]
    if problem := unserved_gpu(build_info):
        print(f"\ncuda\n  FAILED: {problem}")
        return 1
    for index in range(torch.cuda.device_count() if build_info.cuda else 0):
        with torch.cuda.device(index):
            path = "tuned" if ops._has_tuned_linear_path() else "general"
        title = (
            f"cuda:{index} ({torch.cuda.get_device_name(index)}, linear losses on the {path} path)"
        )
        results.append(_check_device(torch.device("cuda", index), title))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
