"""Runs the named scenario on the simulated GPU, for tests/deploy/test_launch_limits.py."""

import sys
from itertools import product
from unittest import mock

import pytest
import torch
from harness import calls, simulated_gpu, variants
from harness.simulated_gpu import CARDS, gpu, insert, take_refusals
from run_capture import BOX_LOSS, box_call
from table import FORMS, OPERATORS

# Launches are planned for each multiprocessor, so with few of them small inputs take every path.
MULTIPROCESSORS = 2


def rows_of_every_width(op):
    """A row's width decides how much shared memory a block asks for."""
    for form, width in product(op.forms, sorted({round(1.25**k) for k in range(56)})):
        call = op.example("cpu", max(3, 100_000 // width), width, form)
        for dtype in (torch.float32, torch.bfloat16):
            for wanted in sorted({op.predictions, op.fused_gradients(call)}):
                yield calls.cast(call, dtype), wanted


def grids_of_every_size(op):
    """These go from one block to more than are ever launched cooperatively."""
    for rows in sorted({round(1.2**k) for k in range(20, 45)}):
        yield op.example("cpu", rows, 32), op.predictions * op.differentiable


def cases():
    """Yields an operator, and some of its calls with their wanted gradients."""
    for op, form in FORMS:
        yield op, variants.kernel_coverage(op, form)
    for op in OPERATORS:
        yield op, grids_of_every_size(op)
        if op.extremes:
            yield op, variants.extremes(op)
        if op.keeps_rows:
            yield op, rows_of_every_width(op)


def step_on_every_card(op, call, wanted):
    for card, hinted in product(CARDS, op.with_hints(call)):
        insert(card, MULTIPROCESSORS)
        calls.step(op, hinted, wanted)
        refusals = take_refusals()
        assert not refusals, f"{op}({calls.describe(hinted)}): {refusals}"


def every_launch():
    # Mining's prefilter asks for a product that torch has only on CUDA. Nothing reads it here.
    aten = torch.library.Library("aten", "IMPL")
    aten.impl("mm.dtype_out", lambda left, right, out_dtype, *, out: out, "CPU")
    with (
        mock.patch.object(variants, "multiprocessors", lambda: MULTIPROCESSORS),
        mock.patch.object(calls, "move", lambda call, device: call),
    ):
        for op, some_calls in cases():
            for call, wanted in some_calls:
                step_on_every_card(op, call, wanted)
    assert gpu.cooperative_launches > 0
    assert simulated_gpu.KERNELS
    assert not simulated_gpu.never_launched(), simulated_gpu.never_launched()


def box_loss():
    """Returns whether a launch was cooperative, and the refusals."""
    before = gpu.cooperative_launches
    BOX_LOSS(**box_call("cpu"))
    return gpu.cooperative_launches > before, take_refusals()


def capture_with_less_shared_memory():
    insert(90, 132)
    assert box_loss() == (True, [])
    gpu.is_capturing = True
    assert box_loss() == (True, [])
    gpu.prefers_l1 = True
    assert box_loss() == (False, [])


def capture_on_a_share_of_the_gpu():
    insert(90, 132)
    gpu.granted_multiprocessors = 8
    cooperative, (refusal,) = box_loss()
    assert not cooperative and "cooperative grid" in refusal
    gpu.is_capturing = True
    assert box_loss() == (False, [])


def no_code_for_the_gpu():
    insert(90, 132)
    no_kernel_image, unsupported_ptx_version = 209, 222
    for gpu.launch_error, cause in [
        (no_kernel_image, "no kernels for this GPU, only for [0-9]"),
        (unsupported_ptx_version, "driver is too old to compile the PTX of CUDA [0-9]"),
    ]:
        with pytest.raises(RuntimeError, match=f"{cause}.* TORCH_CUDA_ARCH_LIST"):
            box_loss()


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.set_num_threads(1)
    globals()[sys.argv[1]]()
