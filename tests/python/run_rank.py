"""One rank of a two-process data-parallel run: see test_distributed.py."""

import torch
from harness import calls
from harness.processes import be_a_rank
from table import OPERATORS

import lossops  # noqa: F401

RANKS = 2
TRAINABLE = [op for op in OPERATORS if op.differentiable and op.independent_rows and op.is_loss]
#: These arguments are the same on every rank.
REPLICATED = {"linear_weight"}


class Model(torch.nn.Module):
    """Scales the predictions, element by element along their last dimension."""

    def __init__(self, op, call):
        super().__init__()
        self.op = op
        self.gains = torch.nn.ParameterList(torch.ones(call[n].shape[-1]) for n in op.predictions)

    def forward(self, call):
        pairs = zip(self.op.predictions, self.gains, strict=True)
        return calls.total(self.op(**call | {name: call[name] * gain for name, gain in pairs}))


def shares(op):
    """A batch for each rank. They share their targets, so that each has the same divisor."""
    torch.manual_seed(0)
    first, second = op.example(rows=12), op.example(rows=12)
    return [first, first | {name: second[name] for name in {*op.predictions} - REPLICATED}]


def train(op, call, wrap=lambda model: model):
    model = Model(op, call)
    wrapped, optimizer = wrap(model), torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(3):
        optimizer.zero_grad()
        wrapped(call).backward()
        optimizer.step()
    return [gain.detach() - 1 for gain in model.gains]


def train_share(rank):
    wrap = torch.nn.parallel.DistributedDataParallel
    return {op.name: train(op, shares(op)[rank], wrap) for op in TRAINABLE}


if __name__ == "__main__":
    be_a_rank(RANKS, train_share)
