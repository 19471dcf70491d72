"""Runs every kernel variant, for a sanitizer to watch: see scripts/sanitize.sh.

A reduced loss runs with no `expected_grad`, a right one and a wrong one.
Inputs are made on the CPU and copied, so that nearly every kernel launched is one of ours.
"""

import argparse
import sys
import traceback

import torch
from harness import calls
from harness.variants import variants
from table import FORMS

import lossops  # noqa: F401


def run(op, call, wanted):
    call = calls.leaves(call, wanted)
    results = calls.as_tuple(op(**call))
    if wanted:
        upstream = calls.random_upstream(results)
        results += torch.autograd.grad(results, [call[name] for name in wanted], upstream)
        for hinted in op.with_hints(call, upstream[0])[1:]:
            outputs, gradients = calls.step(op, hinted, wanted, upstream)
            results += (*outputs, *gradients.values())
    for result in results:
        result.detach().cpu()  # initcheck reports a copy of bytes that no kernel wrote


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--shard", type=int, default=0)
    parser.add_argument("--shards", type=int, default=1)
    parser.add_argument("--only", default="", help="run the forms whose operator.form has this")
    parser.add_argument("--every", type=int, default=1, help="take only every Nth shape of a form")
    options = parser.parse_args()
    torch.set_num_threads(1)
    forms = [(op, form) for op, form in FORMS if options.only in f"{op}.{form}"]
    failures = 0
    stride = options.every * options.shards
    for index, (op, form) in enumerate(forms):
        # Forms start at different shapes, so that those which share kernels complete each other.
        part = slice((index + options.every * options.shard) % stride, None, stride)
        count = 0
        try:
            for call, wanted in variants(op, form, options.device, part):
                run(op, call, wanted)
                count += 1
        except Exception:
            failures += 1
            traceback.print_exc()
        print(f"{op}.{form}: {count} calls", flush=True)
    return 1 if failures or not forms else 0


if __name__ == "__main__":
    sys.exit(main())
