"""Small cases that fused heads are known to get wrong. The right values are from float64."""

import itertools

import pytest
import torch
from harness import calls
from harness.heads import LOG_PROBS, LOSS

H = [[1, -0.5], [0.25, 2], [-1, 0.5]]
W = [[0.5, -1], [1.5, 0.25], [-0.75, 0.5]]
B = [0.5, -1, 0.25]

any_chunks = pytest.mark.parametrize("chunk_size", [None, 1, 2])


def small(device, **changes):
    call = {"input": H, "linear_weight": W, "target": [2, 0, 1]} | changes
    lists = {name: x for name, x in call.items() if isinstance(x, list)}
    return call | {name: torch.tensor(x, device=device) for name, x in lists.items()}


def assert_is(actual, expected):
    torch.testing.assert_close(actual, torch.tensor(expected).to(actual), rtol=1e-5, atol=0)


def test_the_weight_gradient_is_summed_in_float32(device):
    call = small(device, input=[[1.0]] * 4096, linear_weight=[[0.0], [0.0]], target=[0] * 4096)
    call = calls.cast(call, torch.bfloat16) | {"reduction": "sum", "chunk_size": 4}
    (loss,), gradients = calls.usual_step(LOSS, call)
    assert_is(loss, 2839.13085)
    assert_is(gradients["linear_weight"], [[-2048], [2048]])


@any_chunks
def test_each_row_has_its_own_upstream_gradient(device, chunk_size):
    call = small(device, linear_bias=B, reduction="none", chunk_size=chunk_size)
    upstream = [torch.tensor([0.0, 2.0, -1.0], device=device)]
    (losses,), gradients = calls.step(LOSS, call, ["linear_bias"], upstream)
    assert_is(losses, [2.60771059, 2.76850144, 3.80767403])
    assert_is(gradients["linear_bias"], [-2.01924863, 1.41588002, 0.603368614])


@any_chunks
def test_any_subset_of_the_inputs_may_want_a_gradient(device, chunk_size):
    call = small(device, linear_bias=B, chunk_size=chunk_size)
    names = ("input", "linear_weight", "linear_bias")
    _, every = calls.step(LOSS, call, names)
    assert_is(every["linear_bias"], [-0.0310693379, -0.177246289, 0.208315627])
    for count in range(4):
        for wanted in itertools.combinations(names, count):
            (loss,), gradients = calls.step(LOSS, call, wanted)
            assert_is(loss, 3.06129535)
            torch.testing.assert_close(gradients, {name: every[name] for name in wanted})


def test_the_scale_comes_before_the_soft_cap(device):
    (loss,), gradients = calls.usual_step(LOSS, small(device, logit_scale=3.0, softcap=2.0))
    assert_is(loss, 4.19424464)
    assert_is(gradients["input"][0], [0.224957893, -0.164634317])


@pytest.mark.parametrize("chunk_size", [1, 2, 3, 5])
def test_the_mean_does_not_depend_on_the_chunks(device, chunk_size):
    call = small(device, input=H + H[:2], target=[2, 0, -100, -100, 1], chunk_size=chunk_size)
    assert_is(LOSS(**call), 2.3638055)


@any_chunks
def test_gradients_from_forward_are_not_scaled_in_place(device, chunk_size):
    call = calls.leaves(small(device, chunk_size=chunk_size), LOSS.predictions)
    loss, inputs = LOSS(**call), [call[name] for name in LOSS.predictions]
    found = {k: torch.autograd.grad(k * loss, inputs, retain_graph=True) for k in (0, 2, -3, 1)}
    assert all(unit.any() for unit in found[1])
    for k, gradients in found.items():
        torch.testing.assert_close(gradients, tuple(k * unit for unit in found[1]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_common_offset_does_not_swallow_the_loss(device, dtype):
    call = small(device, input=[[4096.0]], linear_weight=[[4096.0], [4096.0]], target=[1])
    (loss,), gradients = calls.usual_step(LOSS, calls.cast(call, dtype))
    assert_is(loss, 0.693147181)
    assert_is(gradients["linear_weight"], [[2048], [-2048]])


def test_a_log_probability_is_not_rounded_to_half(device):
    call = small(device, input=[[1.0]], linear_weight=[[40], [37], [36.5]], target=[0])
    assert_is(LOG_PROBS(**calls.cast(call, torch.bfloat16))[0], [-0.0769466445])
