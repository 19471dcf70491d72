"""Tensors in states that PyTorch allows, but that a kernel must not trust."""

import math

import pytest
import torch
from harness import calls
from harness.layouts import freed, shrunk

import lossops


def test_none_for_a_required_tensor_is_refused(op, device):
    for name, argument in op.arguments.items():
        if str(argument.type) == "Tensor":
            with pytest.raises(TypeError, match=f"lossops::{op}: expected {name} to be a tensor"):
                op(**op.example(device) | {name: None})


@pytest.mark.parametrize("how", [freed, shrunk])
def test_a_tensor_that_lacks_its_storage_is_refused(op, device, how):
    for name in calls.tensors(op.example()):
        call = calls.transform(op.example(device), how, [name])
        with pytest.raises(RuntimeError, match=f"lossops::{op}: expected {name} to have memory"):
            op(**call)


@pytest.mark.operators(that=lambda op: op.differentiable)
def test_an_upstream_gradient_that_was_freed_is_refused(op, device):
    for call in op.with_hints(op.example(device)):
        outputs = calls.floating(op(**calls.leaves(call, op.predictions)))
        with pytest.raises(RuntimeError, match=f"lossops::{op}: expected the upstream gradient"):
            torch.autograd.backward(outputs, [freed(output.detach()) for output in outputs])


@pytest.mark.operators(that=lambda op: op.takes_hint)
def test_inputs_that_grow_after_one_pass_are_refused(op, device):
    call = calls.leaves(op.example(device, 6, 5), op.predictions)
    loss = op(**call, expected_grad=1.0)
    for name, larger in calls.tensors(op.example(device, 600, 5)).items():
        call[name].data = larger
    with pytest.raises(RuntimeError, match="since forward"):
        (2 * loss).backward()


@pytest.mark.parametrize("p", [2.0, 3.0])
def test_an_overflow_in_an_active_triplet_shows_in_its_gradient(device, p):
    zeros = torch.zeros(1, 2, device=device)
    positive = torch.tensor([[math.inf, 1.0]], device=device, requires_grad=True)
    lossops.triplet_margin_loss(zeros, positive, zeros + 1, p=p).backward()
    assert not positive.grad.isfinite().all()


def test_an_infinite_upstream_gradient_spares_an_inactive_broadcast_pair(device):
    first = torch.tensor([5.0], device=device, requires_grad=True)
    second = torch.tensor([0.0, 9.0], device=device)
    terms = lossops.margin_ranking_loss(first, second, torch.ones_like(second), reduction="none")
    terms.backward(torch.tensor([math.inf, 1.0], device=device))
    assert first.grad.item() == -1
