"""Values and gradients against the table's float64 references."""

import itertools

import pytest
import torch
from harness import calls, layouts
from harness.accuracy import assert_same_bits, check
from table import OPERATORS

differentiable = pytest.mark.operators(that=lambda op: op.differentiable)


def test_the_table_has_every_public_operator():
    registered = {
        name.removeprefix("lossops::")
        for name in torch._C._dispatch_get_all_op_names()
        if name.startswith("lossops::") and not name.startswith("lossops::_")
    }
    assert registered == {op.name for op in OPERATORS}


@pytest.mark.parametrize("dtype", calls.FLOATS, ids=str)
def test_samples_match_the_reference(op, device, dtype):
    for call in op.samples(device):
        check(op, calls.cast(call, dtype))


def test_each_input_may_have_its_own_type(op, device):
    for form, (common, own) in itertools.product(op.forms, itertools.permutations(calls.FLOATS, 2)):
        call = op.example(device, 9, 11, form)
        for name, value in calls.tensors(call).items():
            if value.is_floating_point():
                check(op, calls.cast(calls.cast(call, common), own, [name]))


@pytest.mark.glue
@pytest.mark.parametrize("layout", layouts.LAYOUTS[1:], ids=lambda layout: layout.__name__)
def test_any_layout_matches_the_reference(op, device, layout):
    for call in op.samples():
        for names in (op.predictions, call.keys() - op.predictions):
            check(op, calls.move(calls.place(call, layout, names), device))


@differentiable
def test_each_input_alone_and_all_together_get_their_gradients(op, device):
    for call in op.samples(device):
        names = op.with_gradients(call)
        for wanted in {names, *((name,) for name in names)}:
            check(op, call, wanted)


@differentiable
def test_other_inputs_get_no_gradient(op, device):
    call = op.example(device)
    floating = [name for name, value in calls.tensors(call).items() if value.is_floating_point()]
    call = calls.leaves(call, floating)
    calls.total(op(**call)).backward()
    assert {name for name in floating if call[name].grad is not None} == {*op.with_gradients(call)}


@differentiable
@pytest.mark.parametrize("layout", [layouts.contiguous, layouts.channels_last])
def test_a_gradient_has_the_memory_format_of_its_input(op, device, layout):
    for form, name in itertools.product(op.forms, op.predictions):
        call = calls.place(op.example(device, 24, 8, form), layout, [name])
        if call[name].dim() == 4 or layout is layouts.contiguous:
            gradient = calls.step(op, call, op.predictions)[1][name]
            assert gradient.squeeze().stride() == call[name].squeeze().stride(), (form, name)


@differentiable
@pytest.mark.parametrize("layout", [layouts.expanded, layouts.transposed, layouts.sliced])
def test_the_upstream_gradient_may_have_any_layout(op, device, layout):
    for form in op.forms:
        call = op.reduced(op.example(device, 12, 9, form), "none")
        upstream = [
            layouts.place(x, layout) for x in calls.random_upstream(calls.as_tuple(op(**call)))
        ]
        torch.testing.assert_close(
            calls.step(op, call, op.predictions, upstream),
            calls.step(op, call, op.predictions, [x.contiguous() for x in upstream]),
        )


def test_inputs_are_left_intact(op, device):
    for call in op.samples(device):
        before = calls.transform(call, torch.clone)
        calls.usual_step(op, call)
        assert_same_bits(calls.tensors(call), calls.tensors(before))


def test_meta_gives_the_shapes_and_types_of_the_cpu(op):
    for call in op.samples():
        call = calls.cast(call, torch.bfloat16)
        real = calls.usual_step(op, call)
        meta = calls.usual_step(op, calls.transform(call, lambda x: x.to("meta")))
        for x, y in zip([*real[0], *real[1].values()], [*meta[0], *meta[1].values()], strict=True):
            assert (x.shape, x.dtype) == (y.shape, y.dtype)


@differentiable
@pytest.mark.parametrize("order", [torch.autograd.gradcheck, torch.autograd.gradgradcheck])
def test_derivatives_match_finite_differences(op, device, order):
    for form, reduction in itertools.product(op.forms, ["mean", "none"]):
        call = calls.cast(op.reduced(op.example(device, 4, 3, form), reduction), torch.float64)
        # A step off a target of exactly 1 is a jump, so only predictions are perturbed.
        call = calls.leaves(call, op.predictions)
        assert order(*calls.positional(lambda **c: calls.floating(op(**c)), call, op.predictions))
