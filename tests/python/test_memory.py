"""A step allocates its gradients and little else; in particular it copies no input."""

from functools import partial

import pytest
import torch
from harness import calls, layouts
from harness.memory import gradient_bytes, usage
from harness.mining import every_op_at_full_size
from table import BY_NAME

SLACK = 2 * 10**6


def assert_within_the_bound(op, plain, device):
    gradients = gradient_bytes(op, plain)
    spare = op.spare_bytes(plain) + SLACK
    for call in op.with_hints(plain):
        peak = usage(partial(calls.usual_step, op, call), device).peak
        assert gradients <= peak <= gradients + spare + op.backward_bytes(call), calls.describe(
            call
        )
        assert usage(partial(op, **call), device).peak <= spare, calls.describe(call)


@pytest.mark.slow
@every_op_at_full_size
@pytest.mark.parametrize("shape", [(4200, 1000), (400_000, 10), (12, 400_000)], ids=str)
def test_every_form_stays_within_the_bound(op, device, shape):
    for form in op.forms:
        call = calls.cast(op.example(device, *shape, form), torch.bfloat16, op.predictions)
        assert_within_the_bound(op, call, device)


@every_op_at_full_size
def test_no_layout_is_copied(op, device):
    places = [layouts.channels_last, layouts.row_strided, layouts.expanded, layouts.offset]
    forms = list(op.forms)
    for form in {forms[0], max(forms, key=lambda f: op.example(form=f)[op.predictions[0]].dim())}:
        call = op.example(device, 2100, 1000, form)
        for layout in places:
            assert_within_the_bound(op, calls.place(call, layout), device)


def test_the_shifted_logits_of_a_language_model_are_not_copied(device):
    logits = torch.randn(4, 129, 5000, device=device)[:, :-1].transpose(1, 2)
    labels = torch.randint(5000, (4, 129), device=device)[:, 1:]
    assert_within_the_bound(BY_NAME["poly_loss"], {"input": logits, "target": labels}, device)
