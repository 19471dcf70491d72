"""`expected_grad` moves the gradients' work into forward, and changes no result.

The tests of variants, memory, streams and repeatability also run with a right and a wrong hint.
"""

import io
import math
from functools import partial

import pytest
import torch
from harness import calls, scripting
from harness.accuracy import RELATIVE, assert_gradients, assert_outputs, assert_same_bits, check
from harness.graphs import capture
from harness.memory import gradient_bytes, usage
from torch.utils.checkpoint import checkpoint

from lossops import torchscript

pytestmark = pytest.mark.operators(that=lambda op: op.takes_hint)
right_and_wrong = pytest.mark.parametrize("hint", [1.0, 3.0], ids=["right", "wrong"])


class Trial:
    """A call with a hint, whose predictions are leaves, and what the reference makes of it."""

    def __init__(self, op, device, hint, shape=(12, 200), form=None, dtype=torch.float32):
        self.op = op
        self.plain = calls.cast(op.example(device, *shape, form), dtype, op.predictions)
        exact = calls.cast(self.plain, torch.float64)
        self.values, self.derivatives = calls.step(op.reference, exact, op.predictions)
        copies = calls.transform(self.plain, torch.clone)
        self.call = calls.leaves(copies, op.predictions) | {"expected_grad": hint}
        self.inputs = [self.call[name] for name in op.predictions]

    def loss(self):
        return self.op(**self.call)

    def assert_right(self, gradients=None, upstream=1.0):
        """`gradients` defaults to each prediction's `.grad`."""
        gradients = gradients or [x.grad for x in self.inputs]
        named = dict(zip(self.op.predictions, gradients, strict=True))
        expected = {name: upstream * derivative for name, derivative in self.derivatives.items()}
        assert_gradients(self.op, self.plain, named, expected)


@pytest.mark.parametrize("dtype", calls.FLOATS, ids=str)
def test_samples_match_the_reference_with_a_right_or_wrong_hint(op, device, dtype):
    for call in op.samples(device):
        if call.get("reduction") != "none":
            check(op, calls.cast(call, dtype, op.predictions), hints=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_no_hint_changes_a_result(op, device, dtype):
    trial = Trial(op, device, None, dtype=dtype)
    near = 1 + 3 * RELATIVE[dtype]  # Just too far off to pass for right.
    hints = [1.0, near, -1.0, 0.0, 1e-300, 1e300, math.inf, math.nan]
    for hint, upstream in [*((hint, 1.0) for hint in hints), (0.0, 0.0), (1.0, 0.0), (-2.0, -2.0)]:
        trial.call["expected_grad"] = hint
        loss = trial.loss()
        assert_outputs(op, trial.plain, [loss.detach()], trial.values)
        trial.assert_right(torch.autograd.grad(upstream * loss, trial.inputs), upstream)


@pytest.mark.parametrize("upstream", [math.nan, math.inf])
def test_an_upstream_gradient_that_is_not_finite_is_not_taken_for_the_hint(op, device, upstream):
    trial = Trial(op, device, 1.0)
    for gradient in torch.autograd.grad(upstream * trial.loss(), trial.inputs):
        assert not gradient.isfinite().all()


@right_and_wrong
def test_any_one_prediction_may_be_asked_for(op, device, hint):
    trial = Trial(op, device, hint)
    trial.assert_right([torch.autograd.grad(trial.loss(), x)[0] for x in trial.inputs])


def test_rare_gradients_come_with_the_others(op, device):
    for form in op.forms:
        call = op.example(device, form=form)
        check(op, call, op.with_gradients(call), hints=True)


@pytest.mark.parametrize("hint", [1 / 3, 1.0], ids=["right", "wrong"])
def test_scaled_losses_accumulate(op, device, hint):
    trial = Trial(op, device, hint)
    for _ in range(3):
        (trial.loss() / 3).backward()
    trial.assert_right()


@pytest.mark.parametrize("hint", [1024.0, 1.0], ids=["right", "wrong"])
def test_a_grad_scaler_gets_scaled_half_gradients(op, device, hint):
    trial = Trial(op, device, hint, dtype=torch.float16)
    scaler = torch.amp.GradScaler(device, init_scale=1024.0)
    with torch.autocast(device, torch.float16):
        scaler.scale(trial.loss()).backward()
    trial.assert_right(upstream=1024.0)


@pytest.mark.parametrize("upstreams", [(1.0, 2.0, 1.0), (2.0, 1.0, 1.0)], ids=str)
def test_a_later_backward_neither_overwrites_nor_reuses_a_gradient(op, device, upstreams):
    trial = Trial(op, device, 1.0)
    loss = trial.loss()
    found = [torch.autograd.grad(u * loss, trial.inputs, retain_graph=True) for u in upstreams]
    for gradients, upstream in zip(found, upstreams, strict=True):
        trial.assert_right(gradients, upstream)
        for gradient in gradients:
            gradient.zero_()


@right_and_wrong
def test_double_backward_matches_the_reference(op, device, hint):
    def second_derivatives(function, call):
        bound, values = calls.positional(function, call, op.predictions)
        directions = tuple(value.cos() for value in values)
        return torch.autograd.functional.vhp(lambda *x: bound(*x).square(), values, directions)

    call = calls.cast(op.example(device), torch.float64)
    ours = second_derivatives(partial(op, expected_grad=hint), call)
    torch.testing.assert_close(ours, second_derivatives(op.reference, call))


@right_and_wrong
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_gives_the_gradients_and_holds_none(op, device, hint, reentrant):
    trial = Trial(op, device, hint, (600, 200))
    function, values = calls.positional(op, trial.call)
    loss = partial(checkpoint, function, *values, use_reentrant=reentrant, preserve_rng_state=False)
    assert usage(loss, device).peak < gradient_bytes(op, trial.call)
    loss().backward()
    trial.assert_right()


@right_and_wrong
def test_changing_an_input_before_backward_is_still_an_error(op, device, hint):
    trial = Trial(op, device, hint)
    for name in calls.tensors(trial.call):
        call = calls.transform(trial.call, torch.clone)
        loss = op(**call)
        call[name].zero_()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@right_and_wrong
def test_inputs_are_left_intact(op, device, hint):
    for form in op.forms:
        call = op.example(device, 12, 200, form)
        before = calls.transform(call, torch.clone)
        calls.usual_step(op, call | {"expected_grad": hint})
        assert_same_bits(calls.tensors(call), calls.tensors(before))


@pytest.mark.parametrize("share", [1, 3, 10])
@pytest.mark.parametrize("shape", [(600, 5), (12, 200), (3, 70_000)], ids=str)
def test_backward_reads_no_input_after_a_right_hint(op, device, shape, share):
    trial = Trial(op, device, 1 / share, shape)
    loss = trial.loss() / share
    for prediction in trial.inputs:
        prediction.data.fill_(math.nan)  # Through `data`, so that autograd does not notice.
    loss.backward()
    trial.assert_right(upstream=1 / share)


@right_and_wrong
def test_the_gradients_of_forward_reach_grad_with_no_copy(op, device, hint):
    trial = Trial(op, device, hint, (600, 200))
    assert usage(trial.loss, device).kept >= gradient_bytes(op, trial.call)
    assert usage(trial.loss().backward, device).peak < min(x.nbytes for x in trial.inputs) / 4
    trial.assert_right()


def test_a_loss_that_is_dropped_frees_its_gradients(op, device):
    trial = Trial(op, device, 1.0)

    def forward_only():
        trial.loss()

    forward_only()
    peak, kept = usage(forward_only, device)
    assert peak >= gradient_bytes(op, trial.call)
    assert kept == 0


def test_the_hint_costs_no_memory_where_it_cannot_help(op, device):
    def peak(call, **hint):
        return usage(partial(op, **call, **hint), device).peak

    constant = op.example(device, 60, 200)
    call = calls.leaves(constant, op.predictions)
    op(**call)  # Whatever a first call sets up is not counted.
    assert peak(constant, expected_grad=1.0) == peak(constant)
    assert peak(call, expected_grad=math.nan) == peak(call)
    with torch.no_grad():
        assert peak(call, expected_grad=1.0) == peak(call)
    if "reduction" in op.arguments:
        assert peak(call, reduction="none", expected_grad=1.0) == peak(call, reduction="none")


@right_and_wrong
def test_a_saved_script_keeps_the_hint_and_trains(op, device, hint):
    trial, file = Trial(op, device, hint), io.BytesIO()
    torchscript.save(scripting.scripted(op, trial.call), file)
    model = torchscript.load(io.BytesIO(file.getvalue()))
    loss = partial(model, *calls.tensors(trial.call).values())
    for _ in range(3):  # The last runs the optimised graph.
        trial.assert_right(torch.autograd.grad(loss(), trial.inputs))
    assert usage(loss, device).kept >= gradient_bytes(op, trial.call)


@pytest.mark.cuda
@pytest.mark.parametrize("shape", [(6, 5), (400, 130), (3, 70_000)], ids=str)
def test_a_cuda_graph_is_replayed_with_other_upstream_gradients(op, shape):
    trial, upstream = Trial(op, "cuda", 1.0, shape), torch.ones((), device="cuda")

    def step():
        return calls.step(op, trial.call, op.predictions, [upstream])[1]

    step()
    graph, gradients = capture(step)
    for value in (1.0, 3.0, 1.0, 0.0, 1.0):
        upstream.fill_(value)
        graph.replay()
        trial.assert_right(list(gradients.values()), value)


@pytest.mark.cuda
def test_a_backward_captured_without_its_forward_is_replayed_right(op):
    trial, upstream = Trial(op, "cuda", 1.0), torch.ones((), device="cuda")
    leaves = [trial.call[name] for name in op.predictions]
    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):  # Backward runs on the stream of its forward.
        torch.autograd.grad(op(**trial.call), leaves, upstream)
        loss = op(**trial.call)
    with torch.cuda.graph(graph, stream=stream):
        gradients = torch.autograd.grad(loss, leaves, upstream)
    for value in (3.0, 1.0):
        upstream.fill_(value)
        graph.replay()
        trial.assert_right(list(gradients), value)
