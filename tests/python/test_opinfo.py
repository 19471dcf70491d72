"""PyTorch's own samples and errors for the functions that lossops replaces."""

import functools
import random

import pytest
import torch
import torch.nn.functional as F
from harness import calls
from harness.accuracy import check

#: An operator that has the name of one of PyTorch's functions replaces it.
pytestmark = pytest.mark.operators(that=lambda op: hasattr(F, op.name))


@functools.cache
def opinfo(name):
    with torch.backends.__allow_nonbracketed_mutation():  # The import freezes PyTorch's flags.
        from torch.testing._internal.common_methods_invocations import op_db
    return next(info for info in op_db if info.name == f"nn.functional.{name}")


def as_call(op, sample):
    return dict(zip(op.arguments, (sample.input, *sample.args), strict=False)) | sample.kwargs


def on_the_kink(name, call):
    """Half samples can tie exactly. Our derivative is 0 there, and that of older PyTorch is not."""
    if name != "margin_ranking_loss":
        return False
    call = calls.cast(call, torch.float64)
    return (call["target"] * (call["input1"] - call["input2"]) == call.get("margin", 0)).any()


def is_offered(call):
    """A linear head here takes only labels, and only a matrix as its weight."""
    return "linear_weight" not in call or (
        call["linear_weight"].dim() == 2 and not call["target"].is_floating_point()
    )


def test_pytorchs_samples_give_pytorchs_values_and_gradients(op, device):
    random.seed(0)
    torch.manual_seed(0)
    for dtype in calls.FLOATS:
        samples = [as_call(op, x) for x in opinfo(op.name).reference_inputs(device, dtype)]
        assert any(map(is_offered, samples))
        for call in filter(is_offered, samples):
            wanted = () if on_the_kink(op.name, call) else None
            check(op, call, wanted, reference=getattr(F, op.name))


@pytest.mark.operators(that=lambda op: "cross_entropy" not in op.name)  # Those have no such list.
def test_pytorchs_errors_are_errors_of_the_same_type(op, device):
    errors = list(opinfo(op.name).error_inputs(device))
    assert errors
    for error in errors:
        with pytest.raises(error.error_type, match=f"lossops::{op}: "):
            op(**as_call(op, error.sample_input))


@pytest.mark.operators(that=lambda op: not op.has_head)  # PyTorch lacks most of its options.
def test_our_samples_give_pytorchs_values_and_gradients(op, device):
    # PyTorch takes no narrow labels and no integer probabilities, and negates an unsigned sign.
    wide = torch.float32 if op.name.startswith("binary") else torch.int64
    for call in (call for call in op.samples(device) if "normalizer" not in call):
        call = calls.transform(call, lambda x: x if x.is_floating_point() else x.to(wide))
        # Its norm of order 0 is not in the graph.
        check(op, call, () if call.get("p") == 0 else None, reference=getattr(F, op.name))
