import torch

from table._binary import bad_inputs, edge_cases, nll, sample, weighted
from table._maps import UNDERFLOW
from table._row import Operator, reduce


def reference(input, target, weight=None, reduction="mean", pos_weight=None):
    inputs = input, target, torch.ones(()) if pos_weight is None else pos_weight
    terms = weighted(lambda x, t, p: nll(p * t, x) + nll(1 - t, -x), weight, *inputs)
    return reduce(terms, reduction)


def scale(reduction="mean", **call):
    """Negative weights and targets make the loss a difference."""
    return reduce(reference(reduction="none", **call).abs(), reduction) + UNDERFLOW


ROW = Operator(
    name="binary_cross_entropy_with_logits",
    reference=reference,
    predictions=("input",),
    rare_gradients=("target", "weight", "pos_weight"),
    forms={
        "hard": lambda n, d: sample((n, d)),
        "soft": lambda n, d: sample((n, d), target=torch.rand(n, d), pos_weight=9 * torch.rand(d)),
        "weighted": lambda n, d: sample((n, d), weight=torch.randn(n, d).relu()),
    },
    edge_cases=edge_cases,
    bad_inputs=lambda: bad_inputs("weight", "pos_weight"),
    scale=scale,
)
