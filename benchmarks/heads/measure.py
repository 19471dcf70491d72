"""Measures one head: each contestant's time, memory and error."""

from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks import timing
from benchmarks.case import Function
from benchmarks.heads.cases import Head
from benchmarks.heads.contestants import OPTIONS, OTHERS, OURS
from benchmarks.heads.pairs import Builders, Pairs
from benchmarks.measure import Record, recording_errors

#: Rounding each logit to bfloat16 costs a gradient about a fifth of this, by norm.
TOLERANCE = 5e-2


class Problem:
    """Logits with a standard deviation of 4, labels drawn from their softmax, and exact results."""

    def __init__(self, case: Head) -> None:
        tokens, width, classes = case.size
        torch.manual_seed(0)
        self.hidden = torch.randn(tokens, width).to(case.dtype)
        self.weight = (4 / width**0.5 * torch.randn(classes, width)).to(case.dtype)
        self.labels = torch.empty(tokens, dtype=torch.long)
        self.wanted = [x.requires_grad_() for x in (self.hidden, self.weight)[: case.gradients]]
        # The bare products get aligned operands, and real values, as zeros would draw less power.
        self.padded = F.pad(self.weight.detach(), (0, 0, 0, -classes % 128))
        self.by_logits = self.padded.new_zeros(tokens, len(self.padded))
        self.exact = self._solve()
        self.ours: Builders
        self.options: Builders
        self.others: Builders
        self.ours, self.options, self.others = (
            {name: partial(build, case.size) for name, build in builders.items()}
            for builders in (OURS, OPTIONS, OTHERS)
        )

    @torch.no_grad()
    def _solve(self) -> list[Tensor]:
        """Draws the labels, and returns the loss and its gradients from float32 arithmetic."""
        hidden, weight = self.hidden.float(), self.weight.float()
        loss, by_hidden, by_weight = (
            torch.zeros(()),
            torch.empty_like(hidden),
            torch.zeros_like(weight),
        )
        for rows in torch.arange(len(hidden)).split(2**28 // len(weight)):
            log_p = (hidden[rows] @ weight.T).log_softmax(1)
            labels = (log_p - torch.empty_like(log_p).exponential_().log_()).argmax(1, keepdim=True)
            loss -= log_p.gather(1, labels).sum()
            by_logits = log_p.exp_().scatter_add_(1, labels, torch.full(labels.shape, -1.0))
            self.labels[rows] = labels.squeeze(1)
            self.by_logits[rows, : len(weight)] = by_logits.to(self.by_logits.dtype)
            by_hidden[rows] = by_logits @ weight
            by_weight.addmm_(by_logits.T, hidden[rows])
        return [x / len(hidden) for x in (loss, by_hidden, by_weight)][: 1 + len(self.wanted)]

    @torch.no_grad()
    def products(self) -> None:
        torch.mm(self.hidden, self.padded.T)
        for left, right in [(self.by_logits, self.padded), (self.by_logits.T, self.hidden)][
            : len(self.wanted)
        ]:
            torch.mm(left, right)

    def step(self, function: Function) -> Sequence[Tensor]:
        with torch.set_grad_enabled(bool(self.wanted)):
            loss = function(self.hidden, self.weight, self.labels)
        if self.wanted:
            loss.backward()
        gradients = [x.grad for x in self.wanted if x.grad is not None]
        self.hidden.grad = self.weight.grad = None
        return loss.detach(), *gradients


def _examine(
    name: str, problem: Problem | Pairs, step: timing.Call, results: Sequence[Tensor]
) -> Record:
    record: Record = {}
    if results[0].is_cuda:
        record["extra_bytes"] = timing.peak_bytes(step) - sum(x.nbytes for x in problem.wanted)
    if name not in problem.options:
        pairs = zip(results, problem.exact, strict=True)
        record["errors"] = [float((found - exact).norm() / exact.norm()) for found, exact in pairs]
        if not all(error <= TOLERANCE for error in record["errors"]):
            record["error"] = f"its loss and gradients are off by {record['errors']}"
    return record


def measure(case: Head, chosen: list[str], device: str, repeats: int) -> Record:
    torch.cuda.empty_cache()
    with torch.device(device):
        problem = Problem(case) if case.kind == "head" else Pairs(case)
    problem.products()
    timer = timing.sustained if device == "cuda" else timing.wall
    records: dict[str, Record] = {"products": {}}
    timers = {"products": timer(problem.products)}
    others = {name: build for name, build in problem.others.items() if name in chosen}
    builders = {**problem.ours, **problem.options, **others}
    for name in filter(builders.__contains__, case.peers):
        try:
            with torch.device(device):
                step = partial(problem.step, builders[name]())
        except ImportError:
            continue
        with recording_errors(records.setdefault(name, {})):
            records[name] |= _examine(name, problem, step, step())
            timers[name] = timer(step)
    for name, time in timing.medians(timers, repeats).items():
        records[name]["step_us"] = time
    tokens, width, classes = case.size
    usual_bound = 2 * 4096 * classes + 4 * classes * width + 12 * tokens * width + 128 * 10**6
    return {
        "inputs": [f"{list(case.size)} {str(case.dtype).removeprefix('torch.')}"],
        "limits": case.limits,
        "bound_bytes": case.most_bytes or usual_bound,
        "peers": records,
    }
