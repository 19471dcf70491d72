"""Calls that between them reach every kernel variant.

Kernels are chosen by arithmetic type, row width, row count and layout. Widths go either side of
every power of two, so that the list stays complete when a threshold is tuned.
"""

import os
import random
from itertools import islice, product

import torch

from harness import calls, layouts

WIDTHS = sorted({2**k + d for k in range(18) for d in (-1, 0, 1)} - {0} | {10, 19, 48, 100, 1000})
MANY_ROWS = [(40_001, 3), (4_096, 19), (601, 263)]

# These give the rows for each multiprocessor of a GPU.
FILL_A_GPU = [(2_273, 7), (15.5, 1_032), (2.3, 17_001)]
# Wide rows that lie across memory get a thread each only if they are many.
WIDE_PLANES = (1_064, 130)
# Rows that wait in shared memory: for a warp, and for a block with and without room.
RESIDENT = [(38, 1_031), (1.6, 70_001), (1.1, 131_001)]
# Blocks take longer chunks, and their sums need a second stage.
LARGEST = (530.5, 257)


# Kernel coverage takes these shapes: a thread a row, without and with packs; a warp; several
# warps, and no whole packs. Some forms choose their options by whether the width is odd.
COVERAGE_SHAPES = [(304, 11), (136, 32), (72, 264), (3, 523)]
COVERAGE_RESIDENT_SHAPES = [(38, 2_057), (2.2, 30_001)]


def multiprocessors():
    """As many as lossops plans its launches for."""
    present = torch.cuda.get_device_properties(0).multi_processor_count
    return min(present, int(os.environ.get("LOSSOPS_MULTIPROCESSORS", present)))


def _for_this_gpu(shape):
    return int(shape[0] * multiprocessors()), shape[1]


def _shapes(op, form, device):
    choose = random.Random(f"{op}.{form}").choice
    for width in WIDTHS:
        rows = 3_000 // width
        yield choose([rows + 2, rows + 3, rows + 16 - rows % 16 if rows else 1]), width
    yield from MANY_ROWS
    if device == "cuda":
        yield from map(_for_this_gpu, FILL_A_GPU)
        if "planar" in form:
            yield _for_this_gpu(WIDE_PLANES)
        elif op.keeps_rows:
            yield from map(_for_this_gpu, RESIDENT)
        if form == next(iter(op.forms)):
            yield _for_this_gpu(LARGEST)


def _dtype_and_layout_variants(call, device, choose):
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


def variants(op, form, device, part=slice(None), staging_device="cpu"):
    """Yields (call, names of the gradients wanted), the same on every run.

    `part` selects among the shapes. Inputs are cast and laid out on the device `staging_device`.
    """
    for shape in list(_shapes(op, form, device))[part]:
        choose = random.Random(f"{op}.{form}.{shape}").choice
        plain = op.example(staging_device, *shape, form)
        if device == "cuda" and shape == _for_this_gpu(LARGEST):
            for dtype in (torch.float32, torch.bfloat16):
                yield (
                    calls.move(calls.cast(plain, dtype), device),
                    op.predictions * op.differentiable,
                )
            continue
        for call in _dtype_and_layout_variants(plain, device, choose):
            fused = op.fused_gradients(call)
            wanted = choose([op.predictions, fused, (choose(fused),)]) if fused else ()
            reduced = op.reduced(op.accepted(call), choose(calls.REDUCTIONS))
            yield calls.move(reduced, device), wanted


def _every_type(op, call):
    yield from (calls.cast(call, dtype) for dtype in calls.FLOATS)
    floating = {name for name, x in calls.tensors(call).items() if x.is_floating_point()}
    if floating - set(op.predictions):
        for half in (torch.bfloat16, torch.float16):
            yield calls.cast(call, half, op.predictions)


def kernel_coverage(op, form, part=slice(None), staging_device="cpu"):
    """Like `variants`, but a short list for a GPU, in which no kernel is left to chance."""
    resident = COVERAGE_RESIDENT_SHAPES if op.keeps_rows and "planar" not in form else []
    for shape in [*COVERAGE_SHAPES, *map(_for_this_gpu, resident)][part]:
        plain = op.example(staging_device, *shape, form)
        choose = random.Random(f"{op}.{form}.{shape}").choice
        varied = [*_every_type(op, plain), calls.place(plain, choose(layouts.LAYOUTS[1:]))]
        if shape in COVERAGE_SHAPES[:2]:
            odd = product((torch.float32, torch.float64), (layouts.every_other, layouts.transposed))
            varied += [calls.place(calls.cast(plain, dtype), layout) for dtype, layout in odd]
        for call in varied:
            for wanted in sorted({op.predictions * op.differentiable, op.fused_gradients(call)}):
                yield calls.move(call, "cuda"), wanted


def many_aligned_rows(op, form):
    """Rows of whole packs, so many that at most a warp takes each. The last tile is short."""
    plain = op.example("cuda", 40 * multiprocessors() + 3, 392, form)
    for call, reduction in product(_every_type(op, plain), ("mean", "none")):
        yield op.reduced(call, reduction), op.predictions
    yield plain, op.predictions[-1:]


def extremes(op, part=slice(None)):
    """The operator's own calls for a GPU, in the same manner."""
    for call in islice(op.extremes(multiprocessors()), part.start, part.stop, part.step):
        references = ("ref_embeddings",) if "ref_embeddings" in call else ()
        for wanted in sorted({op.predictions, op.fused_gradients(call)}):
            yield calls.move(call, "cuda"), wanted + references
