"""PyTorch's own samples and errors for the functions that lossops replaces."""

import functools
import random

import pytest
import torch
import torch.nn.functional as F
from harness import calls
from harness.accuracy import check
from table import BY_NAME

#: PyTorch's function -> our operator, and the options that make it the same loss.
REPLACEMENTS = {
    "triplet_margin_loss": ("triplet_margin_loss", {}),
    "margin_ranking_loss": ("margin_ranking_loss", {}),
    "hinge_embedding_loss": ("hinge_embedding_loss", {}),
    "cross_entropy": ("poly_loss", {"epsilon": 0.0}),
}


@functools.cache
def opinfo(name):
    with torch.backends.__allow_nonbracketed_mutation():  # The import freezes PyTorch's flags.
        from torch.testing._internal.common_methods_invocations import op_db
    return next(info for info in op_db if info.name == f"nn.functional.{name}")


def as_call(name, sample):
    ours, options = REPLACEMENTS[name]
    op = BY_NAME[ours]
    call = dict(zip(op.arguments, (sample.input, *sample.args), strict=False))
    return op, call | sample.kwargs | options


def pytorch(name):
    _, options = REPLACEMENTS[name]
    return lambda **call: getattr(F, name)(**{k: v for k, v in call.items() if k not in options})


def on_the_kink(name, call):
    """Half samples can tie exactly. Our derivative is 0 there, and that of older PyTorch is not."""
    if name != "margin_ranking_loss":
        return False
    call = calls.cast(call, torch.float64)
    return (call["target"] * (call["input1"] - call["input2"]) == call.get("margin", 0)).any()


@pytest.mark.parametrize("name", REPLACEMENTS)
def test_pytorchs_samples_give_pytorchs_values_and_gradients(name, device):
    random.seed(0)
    torch.manual_seed(0)
    for dtype in calls.FLOATS:
        samples = list(opinfo(name).reference_inputs(device, dtype))
        assert samples
        for sample in samples:
            op, call = as_call(name, sample)
            check(op, call, () if on_the_kink(name, call) else None, reference=pytorch(name))


@pytest.mark.parametrize("name", [name for name in REPLACEMENTS if name != "cross_entropy"])
def test_pytorchs_errors_are_errors_of_the_same_type(name, device):
    errors = list(opinfo(name).error_inputs(device))
    assert errors
    for error in errors:
        op, call = as_call(name, error.sample_input)
        with pytest.raises(error.error_type, match=f"lossops::{op}: "):
            op(**call)


@pytest.mark.parametrize("name", REPLACEMENTS)
def test_our_samples_give_pytorchs_values_and_gradients(name, device):
    ours, options = REPLACEMENTS[name]
    op = BY_NAME[ours]
    for call in (call for call in op.samples(device) if "normalizer" not in call):
        # PyTorch takes no narrow labels, and negates an unsigned sign.
        call = calls.transform(call, lambda x: x if x.is_floating_point() else x.long())
        # Its norm of order 0 is not in the graph.
        check(op, call | options, () if call.get("p") == 0 else None, reference=pytorch(name))
