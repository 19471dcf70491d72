"""Batches for the tests of batch_triplet_loss, and a check that exempts nothing."""

import dataclasses

import pytest
import torch
from table import OPERATORS
from table.batch_triplet_loss import DISTANCES, FULL_SIZE_ROW, MININGS, ROW

from harness import accuracy, calls

#: The generic tests pass over a call that is within rounding of a tie; these choose their inputs.
LOSS = dataclasses.replace(ROW, kinks=None)

#: For the generic tests that need no reference: every operator, and mining with large batches.
every_op_at_full_size = pytest.mark.parametrize(
    "op", [FULL_SIZE_ROW if op is ROW else op for op in OPERATORS], ids=str
)
every_mining = pytest.mark.parametrize("mining", MININGS)
every_distance = pytest.mark.parametrize("distance", DISTANCES)
hinge_and_soft = pytest.mark.parametrize("soft", [False, True], ids=["hinge", "soft"])


def check(call, device, **how):
    call = calls.move(call, device)
    accuracy.check(LOSS, call, LOSS.with_gradients(call), **how)


def step(call, device="cpu", function=LOSS):
    """The loss, and each gradient."""
    (loss,), gradients = calls.step(function, calls.move(call, device), LOSS.with_gradients(call))
    return loss, *gradients.values()


def slow_path(**call):
    """The operator's composite, which torch.func is given."""
    function, tensors = calls.positional(LOSS, call)
    return torch.vmap(function)(*(tensor[None] for tensor in tensors))[0]


def labelled(embeddings, classes, **options):
    return {"embeddings": embeddings, "labels": torch.randperm(len(embeddings)) % classes} | options


def bank(embeddings, classes):
    return {f"ref_{name}": value for name, value in labelled(embeddings, classes).items()}


def grid(rows, width, reach):
    """Whole numbers. Their squared distances are exact in float32, so every tie is a real one."""
    assert width * (2 * reach) ** 2 <= 2**24
    return torch.randint(-reach, reach + 1, (rows, width)).float()
