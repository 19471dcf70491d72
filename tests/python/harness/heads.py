"""Heads of a realistic size, and the accuracy that the linear losses promise on them."""

import pytest
import torch
from table import BY_NAME
from table._head import HEAD_TENSORS, head, head_tensors

from harness import calls

LOSS, LOG_PROBS = BY_NAME["linear_cross_entropy"], BY_NAME["linear_log_probs"]

both_operators = pytest.mark.parametrize("op", [LOSS, LOG_PROBS], ids=str)
GPU_PATHS = [pytest.param(name, marks=pytest.mark.cuda) for name in ("general", "tuned")]
on_a_gpu = pytest.mark.parametrize("path", GPU_PATHS, indirect=True)
#: Forward keeps the logits' gradient for one chunk, and sums the products over several.
one_chunk_and_several = pytest.mark.parametrize("chunk_size", [None, 256])


def names_of_events(function, *activities):
    with torch.profiler.profile(activities=activities) as profile:
        function()
    return [event.name for event in profile.events()]


def language_model(device, rows=700, classes=1_001, width=64, dtype=torch.bfloat16, **options):
    """Logits with a standard deviation of 4, and labels drawn from their softmax."""
    call = head(rows, classes, width, **options)
    call["linear_weight"] *= 2
    call = calls.move(calls.cast(call, dtype, HEAD_TENSORS), device)
    logits = call["input"].float() @ call["linear_weight"].float().T
    drawn = torch.multinomial(logits.softmax(1), 1).squeeze(1)
    return call | {"target": drawn.where(call["target"] >= 0, call["target"])}


def using(function, outputs):
    """`function` with only some outputs, so that the others get no upstream gradient."""
    return lambda **call: tuple(calls.as_tuple(function(**call))[index] for index in outputs)


def assert_close_in_norm(actual, expected, share, what):
    error, size = (actual.double() - expected).norm(), expected.double().norm()
    assert error <= share * size, f"{what} is off by {error / size:.1e}"


def check(op, call, wanted=None, outputs=(0,)):
    """Compares `outputs`, and the gradients through them, with float64. Returns the step."""
    wanted = head_tensors(call) if wanted is None else wanted
    exact = calls.cast(call, torch.float64)
    upstream = calls.random_upstream([x.float() for x in using(op.reference, outputs)(**exact)])
    expected, derivatives = calls.step(using(op.reference, outputs), exact, wanted, upstream)
    results, gradients = calls.step(using(op, outputs), call, wanted, upstream)
    for result, value in zip(results, expected, strict=True):
        tolerance = {"rtol": 0, "atol": 1e-3} if value.dim() else {"rtol": 5e-5, "atol": 0}
        torch.testing.assert_close(result.to(value), value, **tolerance)
    share = 5e-3 if call["input"].itemsize == 2 else 5e-5
    for name, gradient in gradients.items():
        assert gradient.dtype == call[name].dtype
        assert_close_in_norm(gradient, derivatives[name], share, f"the gradient of {name}")
    return results, gradients
