"""Runs every kernel variant, for a sanitizer to watch: see scripts/sanitize.sh.

A reduced loss runs with no `expected_grad`, a right one and a wrong one.
Inputs are made on the CPU and copied, so that nearly every kernel launched is one of ours.
"""

import argparse
import re
import subprocess
import sys
import time
import traceback

import torch
from harness import calls
from harness.variants import extremes, kernel_coverage, variants
from table import FORMS, OPERATORS

import lossops

#: This says whether the call that is running may take the tuned path.
may_be_tuned = False


def run(op, call, wanted):
    global may_be_tuned
    is_bfloat16 = op.has_head and call[op.predictions[0]].dtype == torch.bfloat16
    may_be_tuned = is_bfloat16 and torch.ops.lossops._has_tuned_linear_path()
    call = calls.leaves(call, wanted)
    results = calls.as_tuple(op(**call))
    if wanted:
        upstream = calls.random_upstream(results)
        results += calls.gradients(results, [call[name] for name in wanted], upstream)
        for hinted in op.with_hints(call, upstream[0])[1:]:
            outputs, gradients = calls.step(op, hinted, wanted, upstream)
            results += (*outputs, *gradients.values())
    for result in results:
        result.detach().cpu()  # initcheck reports a copy of bytes that no kernel wrote


def this_shard(options):
    """Yields (name, operator, its calls and their wanted gradients)."""
    for index, (op, form) in enumerate(FORMS):
        # Forms start at different shapes, so that those which share kernels complete each other.
        part = slice((index + options.shard) % options.shards, None, options.shards)
        yield f"{op}.{form}.coverage", op, kernel_coverage(op, form, part)
        if not options.short:
            stride = options.every * options.shards
            part = slice((index + options.every * options.shard) % stride, None, stride)
            yield f"{op}.{form}", op, variants(op, form, "cuda", part)

    for op in filter(lambda op: op.extremes, OPERATORS):
        yield f"{op}.extremes", op, extremes(op, slice(options.shard, None, options.shards))


def run_shard(options):
    """Returns whether no call raised."""
    passed = True
    for name, op, cases in this_shard(options):
        if not re.search(options.only, name):
            continue
        count = 0
        try:
            for call, wanted in cases:
                run(op, call, wanted)
                count += 1
        except Exception:
            passed = False
            traceback.print_exc()
        print(f"{name}: {count} calls", flush=True)
    return passed


def replace_cublas():
    """Has PyTorch's own kernels make the products of mining's prefilter and of a linear head.

    On Hopper, initcheck does not see cuBLAS's writes, and racecheck crashes in it.
    """

    def product(left, right, dtype):
        if may_be_tuned:  # initcheck does not see TMA's writes either, so E must not be read.
            left = torch.ones_like(left)
        # A slice of the sum at a time keeps the terms within 2^26 elements.
        step = max(2**26 // max(len(left) * right.shape[1], 1), 1)
        slices = zip(left.to(dtype).split(step, 1), right.to(dtype).split(step), strict=True)
        # ATen's sum along any other dimension reads scratch that it has not written.
        return sum((a.unsqueeze(1) * b.T).contiguous().sum(2) for a, b in slices)

    def mm(left, right, out_dtype=None, *, out):
        return out.copy_(product(left, right, torch.promote_types(out.dtype, torch.float32)))

    def addmm(start, left, right, out_dtype=None, *, beta=1, alpha=1, out):
        return out.copy_(beta * start + alpha * product(left, right, out.dtype))

    library = torch.library.Library("aten", "IMPL")
    for overload in ("out", "dtype_out"):
        library.impl(f"mm.{overload}", mm, "CUDA")
        library.impl(f"addmm.{overload}", addmm, "CUDA")
    return library  # The replacement lasts as long as this does.


def built_kernels():
    command = ["cuobjdump", "--dump-elf-symbols", lossops.library_path()]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    return {torch._C._demangle(line.split()[-1]) for line in lines if "STO_ENTRY" in line}


def run_and_list_kernels(options):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        passed = run_shard(options)
    launched = {event.name() for event in profile.profiler.kineto_results.events()}
    for kernel in built_kernels():
        print("reached" if kernel in launched else "missed", kernel)
    return passed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shard", type=int, default=0)
    parser.add_argument("--shards", type=int, default=1)
    parser.add_argument("--only", default="", help="a regular expression for operator.form")
    parser.add_argument("--every", type=int, default=1, help="take only every Nth shape of a form")
    parser.add_argument(
        "--short", action="store_true", help="only kernel coverage and the extremes"
    )
    parser.add_argument("--no-cublas", action="store_true", help="for tools that cannot follow it")
    parser.add_argument("--list-kernels", action="store_true", help="say which were launched")
    options = parser.parse_args()
    torch.set_num_threads(1)
    _replacement = replace_cublas() if options.no_cublas else None
    passed = (run_and_list_kernels if options.list_kernels else run_shard)(options)
    # Autograd's thread aborts the process if it frees the last graph while Python shuts down.
    time.sleep(1)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
