import math
from functools import partial

import torch

from table import _binary
from table._binary import sample
from table._maps import UNDERFLOW, bad_normalizers, divisor, normalizers
from table._row import Bad, Operator, reduce


def _terms(input, target, epsilon=1.0, alpha=0.25, gamma=2.0):
    entropy = _binary.nll(target, input) + _binary.nll(1 - target, -input)
    miss = target * (-input).sigmoid() + (1 - target) * input.sigmoid()
    balance = alpha * target + (1 - alpha) * (1 - target) if alpha >= 0 else 1
    return balance * (miss**gamma * entropy + epsilon * miss ** (gamma + 1))


def reference(input, target, reduction="mean", weight=None, normalizer=None, **options):
    terms = _binary.weighted(partial(_terms, **options), weight, input, target)
    return reduce(terms, reduction, None if normalizer is None else divisor(None, normalizer))


def scale(epsilon=1.0, **rest):
    return reference(epsilon=abs(epsilon), **rest) + UNDERFLOW


def edge_cases():
    yield from _binary.edge_cases()
    yield sample((3, 4), torch.int64, gamma=0.0, epsilon=0.0)
    yield sample((3, 4), torch.uint8, gamma=0.5, alpha=1.0)
    for shape in [(), (4,), (3, 1), (2, 1, 1)]:
        yield sample((2, 3, 4), weight=torch.rand(shape), gamma=len(shape) + 1.0)
    for normalizer in normalizers():
        yield sample((3, 4), normalizer=normalizer)


def bad_inputs():
    for name, value in [("alpha", 1.5), ("gamma", -1.0), ("epsilon", math.inf)]:
        yield Bad(f"{name} {value}", ValueError, name, {name: value})
    yield from _binary.bad_inputs("weight")
    yield from bad_normalizers()


ROW = Operator(
    name="poly_focal_loss",
    reference=reference,
    predictions=("input",),
    rare_gradients=("target", "weight"),
    forms={
        "hard": lambda n, d: sample((n, d)),
        "soft": lambda n, d: (
            sample((n, d), epsilon=-0.5, alpha=-1.0) | {"target": torch.rand(n, d)}
        ),
        "weighted": lambda n, d: sample((n, d), weight=torch.randn(n, d).relu()),
        "other_gamma": lambda n, d: sample((n, d), [torch.bool, torch.float32][d % 2], gamma=1.5),
    },
    edge_cases=edge_cases,
    bad_inputs=bad_inputs,
    scale=scale,
)
