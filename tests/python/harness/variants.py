"""Calls that between them reach every kernel variant.

Kernels are chosen by arithmetic type, row width, row count and layout. Widths go either side of
every power of two, so that the list stays complete when a threshold is tuned.
"""

import random

import torch

from harness import calls, layouts

WIDTHS = sorted({2**k + d for k in range(18) for d in (-1, 0, 1)} - {0} | {10, 19, 48, 100, 1000})
MANY_ROWS = [(40_001, 3), (4_096, 19), (601, 263)]
FILL_A_GPU = [(300_000, 7), (2_048, 1_032), (300, 17_001)]
# Wide rows that lie across memory get a thread each only if they are many.
WIDE_PLANES = (140_000, 130)
# Rows that wait in shared memory: for a warp, for a block, and too wide to fit whole.
RESIDENT = [(5_000, 1_031), (280, 30_001), (140, 131_001)]
# Past 2^24 elements blocks take longer pieces, and their sums need a second stage.
LARGEST = (70_001, 257)


def _shapes(op, form, device):
    choose = random.Random(f"{op}.{form}").choice
    for width in WIDTHS:
        rows = 3_000 // width
        yield choose([rows + 2, rows + 3, rows + 16 - rows % 16 if rows else 1]), width
    yield from MANY_ROWS
    if device == "cuda":
        yield from FILL_A_GPU
        if "planar" in form:
            yield WIDE_PLANES
        if op.keeps_rows and "planar" not in form:
            yield from RESIDENT
        if form == next(iter(op.forms)):
            yield LARGEST


def _dressings(call, device, choose):
    """The call with several choices of types and layouts."""
    halves = [torch.bfloat16, torch.float16]
    mixed = call
    for name in calls.tensors(call):
        mixed = calls.cast(mixed, choose([torch.float32, *halves] * 2 + [torch.float64]), [name])
        mixed = calls.place(mixed, choose([layouts.contiguous] * 4 + layouts.LAYOUTS), [name])
    alike = calls.place(calls.cast(call, choose(calls.FLOATS)), choose(layouts.LAYOUTS[1:]))
    if device == "cuda":
        double = calls.cast(call, torch.float64)
        return [call, calls.cast(call, choose(halves)), alike, choose([mixed, mixed, double])]
    return [calls.cast(call, choose([torch.float32, *calls.FLOATS])), choose([alike, mixed])]


def variants(op, form, device, part=slice(None), workshop="cpu"):
    """Yields (call, names of the gradients wanted), the same on every run.

    `part` selects among the shapes. Inputs are cast and laid out on the device `workshop`.
    """
    for shape in list(_shapes(op, form, device))[part]:
        choose = random.Random(f"{op}.{form}.{shape}").choice
        plain = op.example(workshop, *shape, form)
        if shape == LARGEST:
            for dtype in (torch.float32, torch.bfloat16):
                yield (
                    calls.move(calls.cast(plain, dtype), device),
                    op.predictions * op.differentiable,
                )
            continue
        for call in _dressings(plain, device, choose):
            wanted = choose([op.predictions, op.predictions, (choose(op.predictions),)])
            reduced = op.reduced(call, choose(calls.REDUCTIONS))
            yield calls.move(reduced, device), wanted if op.differentiable else ()
