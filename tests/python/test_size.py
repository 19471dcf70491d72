"""Inputs past the limits of 32-bit offsets, of grid dimensions and of float32 sums.

A small batch is repeated many times, so its reference serves for every repeat, the last included.
"""

import math

import pytest
import torch
from harness import calls
from harness.accuracy import assert_gradients, assert_outputs, check
from table import BY_NAME

ROWS = 61  # No width below equals it, so the batch dimension can be told by its size.

differentiable = pytest.mark.operators(that=lambda op: op.differentiable)
repeatable = pytest.mark.operators(
    that=lambda op: op.differentiable and op.independent_rows and op.is_loss
)


def check_repeated(op, call, elements):
    """Repeats the batch until the work is more than `elements`."""
    batch = len(call[op.predictions[0]])
    batched = [name for name, x in calls.tensors(call).items() if x.shape[:1] == (batch,)]
    # The two sides of a broadcast are each small, but the work is their product.
    widths = [call[name][0].numel() for name in (*batched, *op.predictions)]
    widths += [len(call["linear_weight"])] if op.has_head else []
    repeats = elements // (batch * max(widths)) + 2

    def repeat(tensor):
        return tensor.expand(repeats, *tensor.shape).contiguous().flatten(0, 1)

    expected, derivatives = calls.step(
        op.reference, calls.cast(call, torch.float64), op.predictions
    )
    outputs, gradients = calls.usual_step(op, calls.transform(call, repeat, batched))
    assert_outputs(op, call, outputs, expected)
    for name, gradient in gradients.items():
        if name in batched:
            shares = {key: derivative / repeats for key, derivative in derivatives.items()}
            for extreme in gradient.view(repeats, *call[name].shape).aminmax(dim=0):
                assert_gradients(op, call, {name: extreme}, shares)
        else:
            assert_gradients(op, call, {name: gradient}, derivatives)


def spread(tensor, dim):
    """Puts the ends of `dim` over 2^31 elements apart. The pages in between are never touched."""
    strides = list(tensor.stride())
    strides[dim] = 2**31 // (tensor.shape[dim] - 1) + tensor.numel()
    return torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype).copy_(tensor)


def half_example(op, device, width, form=None):
    return calls.cast(op.example(device, ROWS, width, form), torch.bfloat16)


@repeatable
@pytest.mark.cuda
@pytest.mark.huge
def test_more_than_two_to_the_31_elements(op):
    for form in op.forms:
        check_repeated(op, half_example(op, "cuda", 1031, form), 2**31)
        torch.cuda.empty_cache()  # Tests in other processes need the room.


@repeatable
@pytest.mark.cuda
@pytest.mark.huge
@pytest.mark.parametrize("width", [24, 20_000])
def test_more_than_two_to_the_31_elements_in_narrow_or_wide_rows(op, width):
    check_repeated(op, half_example(op, "cuda", width), 2**31)


@pytest.mark.cuda
@pytest.mark.huge
@pytest.mark.parametrize("classes", [19, 150])
def test_more_than_two_to_the_31_elements_in_aligned_planes(classes):
    call = {"input": torch.randn(2, classes, 8, 16), "target": torch.randint(classes, (2, 8, 16))}
    call = calls.move(calls.cast(call, torch.bfloat16), "cuda")
    check_repeated(BY_NAME["poly_loss"], call, 2**31)


@repeatable
@pytest.mark.cuda
def test_more_than_65535_rows_or_columns_in_every_form(op):
    for form in op.forms:
        call = op.example("cuda", ROWS, 3, form)
        check_repeated(op, call, 70_000 * max(x[0].numel() for x in calls.tensors(call).values()))
        check(op, op.example("cuda", 2, 70_000, form))


@repeatable
@pytest.mark.cuda
@pytest.mark.huge
def test_a_float32_mean_of_two_to_the_28_terms_keeps_its_accuracy(op):
    check_repeated(op, op.example("cuda", ROWS, 2), 2**29)


@pytest.mark.glue
@differentiable
@pytest.mark.parametrize("dim", [0, -1])
@pytest.mark.parametrize("width", [5, 2100])
def test_offsets_past_32_bits_on_the_cpu(op, width, dim):
    call = half_example(op, "cpu", width)
    for name in op.predictions:
        check(op, call | {name: spread(call[name], dim)}, hints=True)


@pytest.mark.slow
@repeatable
def test_a_float32_mean_of_two_to_the_24_terms_keeps_its_accuracy_on_the_cpu(op):
    check_repeated(op, op.example("cpu", ROWS, 2), 2**25)


@pytest.mark.cuda
@pytest.mark.huge
def test_one_row_of_more_than_two_to_the_31_elements():
    width = 2**31 + 9
    row = torch.zeros(1, width, dtype=torch.bfloat16, device="cuda")
    spiked = row.clone()
    spiked[0, -1] = 20

    call = {"input": spiked, "target": torch.tensor([width - 1], device="cuda"), "epsilon": 0.0}
    (loss,), gradients = calls.usual_step(BY_NAME["poly_loss"], call)
    p = 1 / (1 + (width - 1) * math.exp(-20))
    assert loss.item() == pytest.approx(-math.log(p), rel=1e-5)
    assert gradients["input"][0, -2:].tolist() == pytest.approx([p / math.exp(20), p - 1], 2**-8)

    call = {"anchor": row, "positive": spiked, "negative": row, "eps": 0.0}
    (loss,), gradients = calls.step(BY_NAME["triplet_margin_loss"], call, ["positive"])
    assert loss.item() == pytest.approx(21, rel=1e-5)
    assert gradients["positive"][0, -2:].tolist() == [0, 1]


@repeatable
@pytest.mark.cuda
@pytest.mark.huge
def test_running_out_of_memory_is_pytorchs_error_and_the_next_call_works(op):
    # A workspace of cuBLAS can hold on to a large block, whose free part would serve the call.
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    call = op.example("cuda", 16_000, 1000)
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2**24) / total)
    try:
        with pytest.raises(torch.OutOfMemoryError):
            calls.usual_step(op, call)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    check(op, call)


@pytest.mark.parametrize(
    "shape", [(1, 1000, 140_000), (1, 4096, 140_000), (4096, 262_144)], ids=str
)
@pytest.mark.huge
@pytest.mark.cuda
def test_many_equal_classes_below_a_confident_one_keep_their_sum(shape):
    logits = torch.zeros(shape, device="cuda")
    logits[:, 0] = 23
    labels = torch.zeros(shape[:1] + shape[2:], dtype=torch.long, device="cuda")
    loss = torch.ops.lossops.poly_loss(logits, labels, epsilon=0.0)
    assert loss.item() == pytest.approx(math.log1p((shape[1] - 1) * math.exp(-23)), rel=1e-5)
