"""info_nce_loss's inputs and contestants. A contestant takes queries, keys and a scale."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

import lossops
from benchmarks.case import Function
from benchmarks.heads.cases import Head

Builders = Mapping[str, Callable[[], Function]]

SCALE = 20.0
#: The bare products run on blocks of this many pairs, as all of a larger batch's would not fit.
BLOCK = 32_768


def _eager(query: Tensor, keys: Tensor, scale: Tensor, symmetric: bool) -> Tensor:
    logits = (scale * F.normalize(query) @ F.normalize(keys).T).float()
    labels = torch.arange(len(query), device=query.device)
    loss = F.cross_entropy(logits, labels)
    return (loss + F.cross_entropy(logits.T, labels)) / 2 if symmetric else loss


def _compiled(symmetric: bool) -> Function:
    torch.compiler.reset()
    return torch.compile(partial(_eager, symmetric=symmetric), fullgraph=True, dynamic=False)


def _ours(symmetric: bool, key_ids: Tensor | None = None) -> Function:
    return lambda query, keys, scale: lossops.info_nce_loss(
        query, keys, scale=scale, symmetric=symmetric, key_ids=key_ids
    )


class Pairs:
    """Pairs with a cosine of about 0.3, and exact results. A symmetric loss learns its scale."""

    def __init__(self, case: Head) -> None:
        pairs, width, _ = case.size
        self.symmetric = symmetric = case.kind == "symmetric"
        torch.manual_seed(0)
        keys = torch.randn(pairs, width)
        query = 0.3 * keys + torch.randn(pairs, width)
        self.inputs = [query.to(case.dtype), keys.to(case.dtype), torch.tensor(SCALE)]
        self.wanted = [x.requires_grad_() for x in self.inputs[: 2 + symmetric]]
        self.exact = self._solve()
        self.units = [F.normalize(x.detach()[:BLOCK]) for x in self.inputs[:2]]
        self.by_logits = (SCALE * self.units[0] @ self.units[1].T).softmax(1)

        self.ours: Builders = {"lossops": lambda: _ours(symmetric)}
        self.options: Builders = {
            "key_ids": lambda: _ours(symmetric, torch.randint(pairs, (pairs,))),
            "symmetric": lambda: _ours(symmetric=True),
        }
        self.others: Builders = {
            "eager": lambda: partial(_eager, symmetric=symmetric),
            "compile": lambda: _compiled(symmetric),
        }

    def _solve(self) -> list[Tensor]:
        """Returns the loss and its gradients from float32 arithmetic."""
        leaves = query, keys, scale = [x.detach().float().requires_grad_() for x in self.inputs]
        sides = [(query, keys), (keys, query)][: 1 + self.symmetric]
        total = torch.zeros(())
        for left, right in sides:
            for rows in torch.arange(len(left)).split(2**30 // len(right)):
                logits = scale * F.normalize(left[rows]) @ F.normalize(right).T
                loss = F.cross_entropy(logits, rows, reduction="sum") / (len(sides) * len(left))
                loss.backward()
                total += loss.detach()
        return [total, *(x.grad for x in leaves[: len(self.wanted)] if x.grad is not None)]

    def products(self) -> None:
        query, keys = self.units
        for _ in range((len(self.inputs[0]) // len(query)) ** 2):
            for left, right in [(query, keys.T), (self.by_logits, keys), (self.by_logits.T, query)]:
                torch.mm(left, right)

    def step(self, function: Function) -> Sequence[Tensor]:
        loss = function(*self.inputs)
        return loss.detach(), *torch.autograd.grad(loss, self.wanted)
