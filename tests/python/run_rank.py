"""One rank of a two-process data-parallel run: see test_distributed.py."""

import sys
from pathlib import Path

import torch
import torch.distributed as dist
from harness import calls
from table import OPERATORS

import lossops  # noqa: F401

RANKS = 2
TRAINABLE = [op for op in OPERATORS if op.differentiable and op.independent_rows]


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
    return [first, first | {name: second[name] for name in op.predictions}]


def train(op, call, wrap=lambda model: model):
    model = Model(op, call)
    wrapped, optimizer = wrap(model), torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(3):
        optimizer.zero_grad()
        wrapped(call).backward()
        optimizer.step()
    return [gain.detach() - 1 for gain in model.gains]


def main(rank, folder):
    dist.init_process_group("gloo", f"file://{folder / 'store'}", world_size=RANKS, rank=rank)
    wrap = torch.nn.parallel.DistributedDataParallel
    changes = {op.name: train(op, shares(op)[rank], wrap) for op in TRAINABLE}
    torch.save(changes, folder / f"{rank}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(int(sys.argv[1]), Path(sys.argv[2]))
