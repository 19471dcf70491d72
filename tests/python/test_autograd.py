"""Autograd's modes and transforms, and mixed precision."""

from functools import partial

import pytest
import torch
from harness import calls
from harness.accuracy import assert_gradients, assert_same_bits, check
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint

import lossops

with_gradients = pytest.mark.operators(that=lambda op: op.differentiable)


def scalar_pairs(op, device):
    """For each form: the operator and its reference as scalar functions, and their arguments."""
    for form in op.forms:
        call = calls.cast(op.example(device, 4, 3, form), torch.float64)
        ours, values = calls.positional(lambda **c: calls.total(op(**c)), call, op.predictions)
        theirs, _ = calls.positional(
            lambda **c: calls.total(op.reference(**c)), call, op.predictions
        )
        yield ours, theirs, values


def _grad(function, values):
    return torch.func.grad(function, tuple(range(len(values))))(*values)


def _jvp(function, values):
    return torch.func.jvp(function, values, tuple(value.cos() for value in values))


def _hessian(function, values):
    return torch.func.hessian(function)(*values)


def _vmap_of_grad(function, values):
    return torch.vmap(torch.func.grad(function))(*(torch.stack([x, x / 2]) for x in values))


def _forward_mode(function, values):
    with forward_ad.dual_level():
        duals = [forward_ad.make_dual(value, value.cos()) for value in values]
        return tuple(forward_ad.unpack_dual(function(*duals)))


def _double_backward(function, values):
    return torch.autograd.functional.hvp(function, values, tuple(value.cos() for value in values))


@with_gradients
@pytest.mark.parametrize(
    "transform", [_grad, _jvp, _hessian, _vmap_of_grad, _forward_mode, _double_backward]
)
def test_a_transform_gives_what_it_gives_of_the_reference(op, device, transform):
    for ours, theirs, values in scalar_pairs(op, device):
        torch.testing.assert_close(transform(ours, values), transform(theirs, values))


@with_gradients
def test_each_prediction_alone_has_a_differentiable_gradient(op, device):
    call = calls.cast(op.example(device), torch.float64)
    for name in op.predictions:
        ours, theirs = (
            _double_backward(*calls.positional(lambda f=f, **c: calls.total(f(**c)), call, [name]))
            for f in (op, op.reference)
        )
        torch.testing.assert_close(ours, theirs)


def test_squared_contrastive_is_curved_at_an_identical_pair(device):
    point, target = torch.ones(2, 3, device=device), torch.tensor([1, -1], device=device)
    loss = partial(lossops.contrastive_loss, input2=point, target=target, eps=0, squared=True)
    expected = torch.tensor([0.5, 0.0], device=device).repeat_interleave(3).diag()
    torch.testing.assert_close(torch.func.hessian(loss)(point).view(6, 6), expected)


def test_vmap_takes_every_odd_shape(op, device):
    for call in op.edge_cases():
        function, values = calls.positional(op, calls.move(call, device))
        mapped = calls.as_tuple(torch.vmap(function)(*(torch.stack([x, x]) for x in values)))
        expected = tuple(torch.stack([x, x]) for x in calls.as_tuple(function(*values)))
        torch.testing.assert_close(mapped, expected, equal_nan=True)


def test_vmap_over_every_input_matches_a_loop(op, device):
    for form in op.forms:
        batch = [op.example(device, form=form) for _ in range(3)]
        function, _ = calls.positional(op, batch[0])
        stacked = [torch.stack([call[name] for call in batch]) for name in calls.tensors(batch[0])]
        looped = zip(*(calls.as_tuple(op(**call)) for call in batch), strict=True)
        mapped = calls.as_tuple(torch.vmap(function)(*stacked))
        torch.testing.assert_close(mapped, tuple(map(torch.stack, looped)))


@pytest.mark.parametrize("mode", [torch.inference_mode, torch.no_grad])
def test_no_graph_is_built_where_none_is_wanted(op, device, mode):
    call = calls.leaves(op.example(device), op.predictions)
    expected = calls.total(op(**call))
    with mode():
        loss = calls.total(op(**call))
        of_copies = calls.total(op(**calls.transform(call, torch.clone)))
    assert not loss.requires_grad
    torch.testing.assert_close((loss, of_copies), (expected, expected))


@with_gradients
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_gives_the_same_gradients(op, device, reentrant):
    call = calls.leaves(op.example(device, 12, 200), op.predictions)
    function, values = calls.positional(op, call)
    calls.total(checkpoint(function, *values, use_reentrant=reentrant)).backward()
    _, expected = calls.step(op, call, op.predictions)
    assert_same_bits({name: call[name].grad for name in expected}, expected)


@with_gradients
def test_a_retained_graph_runs_again_and_a_freed_one_does_not(op, device):
    call = calls.leaves(op.example(device, 12, 200), op.predictions)
    loss, inputs = calls.total(op(**call)), [call[name] for name in op.predictions]
    first = torch.autograd.grad(loss, inputs, retain_graph=True)
    second = torch.autograd.grad(2 * loss, inputs)
    assert_same_bits(second, [2 * gradient for gradient in first])
    with pytest.raises(RuntimeError, match="second time"):
        torch.autograd.grad(loss, inputs)


@with_gradients
def test_changing_an_input_before_backward_is_an_error(op, device):
    for name in calls.tensors(op.example()):
        call = calls.transform(calls.leaves(op.example(device), op.predictions), torch.clone)
        loss = calls.total(op(**call))
        call[name].zero_()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@with_gradients
def test_the_loss_may_be_changed_in_place(op, device):
    def halved(**call):
        return [x.div_(2) if x.is_floating_point() else x for x in calls.as_tuple(op(**call))]

    def halved_reference(**call):
        outputs = calls.as_tuple(op.reference(**call))
        return [x / 2 if x.is_floating_point() else x for x in outputs]

    check(op, op.example(device), function=halved, reference=halved_reference)


def test_deterministic_mode_is_accepted(op, device):
    """It also fills new memory with NaN, which shows any element left unwritten."""
    torch.use_deterministic_algorithms(True)
    try:
        for call in op.samples(device):
            check(op, call)
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.operators(that=lambda op: not op.has_head)
@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16], ids=str)
def test_autocast_changes_nothing(op, device, half):
    for dtype in (half, torch.float32, torch.float64):
        call = calls.cast(op.example(device), dtype, op.predictions)
        for wanted in (op.predictions * op.differentiable, op.with_gradients(call)):
            with torch.autocast(device, half):
                inside = calls.step(op, call, wanted)
            assert_same_bits(inside, calls.step(op, call, wanted))


@with_gradients
def test_loss_scaling_saves_gradients_that_half_would_lose(op, device):
    share, scale = 2.0**-28, 65536.0
    call = calls.cast(op.example(device, 60, 20), torch.float16, op.predictions)
    _, exact = calls.step(op.reference, calls.cast(call, torch.float64), op.predictions)
    call = calls.leaves(call, op.predictions)
    scaler = torch.amp.GradScaler(device, init_scale=scale)
    with torch.autocast(device, torch.float16):
        scaler.scale(share * calls.total(op(**call))).backward()
    gradients = {name: call[name].grad for name in op.predictions}
    assert_gradients(op, call, gradients, {k: share * scale * v for k, v in exact.items()})
    first = op.predictions[0]
    assert gradients[first].count_nonzero() > 2 * (share * exact[first]).half().count_nonzero()
