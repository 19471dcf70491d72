"""Tensors as loaders, image libraries and frozen teachers really make them."""

import itertools

import pytest
import torch
from harness import calls, layouts
from harness.accuracy import assert_same_bits, check
from table import BY_NAME

import lossops

INTEGERS = [
    torch.int8,
    torch.int16,
    torch.int32,
    torch.uint8,
    torch.uint16,
    torch.uint32,
    torch.uint64,
]
MASKS = [
    ("poly_focal_loss", "hard", "target"),
    ("poly_focal_loss", "weighted", "weight"),
    ("centernet_loss", "logits", "mask"),
    ("indexed_l1_loss", "weight_a_slot", "weight"),
    ("contrastive_loss", "signs", "target"),
    ("logistic_ranking_loss", "typed_signs", "target"),
]
LABELS = [
    ("poly_loss", "labels", "target"),
    ("poly_loss", "planar_smoothed", "target"),
    ("batch_triplet_loss", None, "labels"),
    ("indexed_l1_loss", "plain", "index"),
    ("centernet_targets", "plain", "labels"),
    ("centernet_box_loss", "plain", "labels"),
]
differentiable = pytest.mark.operators(that=lambda op: op.differentiable)


def every_route(op, call):
    """The results of the kernels, with and without a hint, and those of the composite."""
    function, values = calls.positional(op, call)
    mapped = torch.vmap(function)(*(value.unsqueeze(0) for value in values))
    return [calls.usual_step(op, hinted) for hinted in op.with_hints(call)], mapped


@pytest.mark.parametrize("name, form, argument", MASKS)
def test_a_bool_is_true_whatever_its_byte(name, form, argument, device):
    op = BY_NAME[name]
    for shape, dtype in itertools.product([(6, 5), (40, 300)], calls.FLOATS):
        call = calls.cast(op.example(device, *shape, form), dtype)
        mask = call[argument] > 0
        odd = (mask * torch.randint_like(mask, 2, 256, dtype=torch.uint8)).view(torch.bool)
        assert_same_bits(
            every_route(op, call | {argument: odd}), every_route(op, call | {argument: mask})
        )


def test_a_mask_from_pillow_gives_the_loss_of_ones(device):
    mask = torch.full((2, 2), 255, dtype=torch.uint8, device=device).view(torch.bool)
    loss = lossops.poly_focal_loss(torch.zeros(2, 2, device=device), mask)
    assert loss.item() == pytest.approx(0.0745717, rel=1e-5)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
@pytest.mark.parametrize("name, form, argument", LABELS)
def test_labels_may_have_any_integer_type(name, form, argument, dtype, device):
    op = BY_NAME[name]
    for shape in [(6, 5), (40, 120), (8, 1100)]:
        call = op.example("cpu", *shape, form)
        labels = call[argument].clamp(min=-1 if dtype.is_signed else 0, max=127)
        narrow = layouts.offset(labels.to(dtype))
        assert_same_bits(
            *(every_route(op, calls.move(call | {argument: x}, device)) for x in (narrow, labels))
        )


@pytest.mark.parametrize("dtype", [torch.int8, torch.int16], ids=str)
def test_a_narrow_label_keeps_its_sign(dtype, device):
    op = BY_NAME["poly_loss"]
    call = op.example(device, 6, 200, "labels")
    check(
        op, call | {"target": torch.tensor([-100, 127] * 3, dtype=dtype, device=device)}, hints=True
    )


def made_by_a_teacher(call, name):
    with torch.inference_mode():
        return calls.transform(call, torch.clone, [name])


@differentiable
def test_an_input_made_under_inference_mode_trains(op, device):
    for form in op.forms:
        call = op.example(device, form=form)
        for name in calls.tensors(call):
            wanted = [other for other in op.predictions if other != name]
            for hinted in op.with_hints(call) if wanted else ():
                frozen = made_by_a_teacher(hinted, name)
                assert_same_bits(calls.step(op, frozen, wanted), calls.step(op, hinted, wanted))


@differentiable
@pytest.mark.parametrize("transform", [torch.func.grad, torch.func.hessian])
def test_an_input_made_under_inference_mode_can_be_transformed(op, device, transform):
    call, first = op.example(device, 4, 3), op.predictions[:1]

    def derivative(call):
        function, values = calls.positional(lambda **c: calls.total(op(**c)), call, first)
        return transform(function)(*values)

    for name in calls.tensors(call):
        assert_same_bits(derivative(made_by_a_teacher(call, name)), derivative(call))


def test_a_teacher_may_reuse_its_output_before_backward(device):
    op = BY_NAME["triplet_margin_loss"]
    call = calls.leaves(op.example(device), ["anchor"])
    frozen = made_by_a_teacher(call, "negative")
    loss = op(**frozen)
    with torch.inference_mode():
        frozen["negative"].zero_()
    assert_same_bits(*(torch.autograd.grad(x, call["anchor"]) for x in (loss, op(**call))))
