import math

import torch
import torch.nn.functional as F

from table._maps import UNDERFLOW, bad_normalizers, divisor, normalizers
from table._row import Bad, Operator, reduce


def _terms(input, target, epsilon=1.0, alpha=0.25, gamma=2.0):
    def surprise(share, logit):  # What has no share adds nothing, even at an infinite logit.
        return -share * F.logsigmoid(logit.masked_fill((share == 0) & logit.isinf(), 0))

    entropy = surprise(target, input) + surprise(1 - target, -input)
    miss = target * (-input).sigmoid() + (1 - target) * input.sigmoid()
    balance = alpha * target + (1 - alpha) * (1 - target) if alpha >= 0 else 1
    return balance * (miss**gamma * entropy + epsilon * miss ** (gamma + 1))


def reference(input, target, reduction="mean", weight=None, normalizer=None, **options):
    target = target.double()
    terms = _terms(input, target, **options)
    if weight is not None:
        counts = (weight != 0) | terms.isfinite()
        input, target = (torch.where(counts, x, 0) for x in (input, target))
        terms = torch.where(counts, weight.double() * _terms(input, target, **options), 0)
    return reduce(terms, reduction, None if normalizer is None else divisor(None, normalizer))


def scale(epsilon=1.0, **rest):
    return reference(epsilon=abs(epsilon), **rest) + UNDERFLOW


def _call(shape, dtype=torch.float32, **options):
    return {
        "input": 3 * torch.randn(shape),
        "target": (torch.rand(shape) < 0.3).to(dtype),
    } | options


def edge_cases():
    for shape in [(), (0,), (2, 3, 4, 5), (2, 1, 2, 1, 2, 1, 1, 2, 3)]:
        yield _call(shape)
    yield _call((3, 4), torch.int64, gamma=0.0, epsilon=0.0)
    yield _call((3, 4), torch.uint8, gamma=0.5, alpha=1.0)
    yield {"input": torch.zeros(3), "target": torch.tensor([0.0, 0.25, 1.0])}
    for shape in [(), (4,), (3, 1), (2, 1, 1)]:
        yield _call((2, 3, 4), weight=torch.rand(shape), gamma=len(shape) + 1.0)
    yield _call((3, 4), weight=torch.rand(3, 4) < 0.5)
    for normalizer in normalizers():
        yield _call((3, 4), normalizer=normalizer)


def bad_inputs():
    for name, value in [("alpha", 1.5), ("gamma", -1.0), ("epsilon", math.inf)]:
        yield Bad(f"{name} {value}", ValueError, name, {name: value})
    yield Bad("target that broadcasts", RuntimeError, "target", {"target": torch.ones(6, 1)})
    for shape in [(6,), (1, 6, 5)]:
        yield Bad(f"weight {shape}", RuntimeError, "weight", {"weight": torch.ones(shape)})
    yield Bad("complex weight", TypeError, "weight", {"weight": torch.ones(5).cfloat()})
    yield from bad_normalizers()
    yield Bad("complex target", TypeError, "target", {"target": torch.ones(6, 5).cfloat()})


ROW = Operator(
    name="poly_focal_loss",
    reference=reference,
    predictions=("input",),
    rare_gradients=("target", "weight"),
    forms={
        "hard": lambda n, d: _call((n, d)),
        "soft": lambda n, d: _call((n, d), epsilon=-0.5, alpha=-1.0) | {"target": torch.rand(n, d)},
        "weighted": lambda n, d: _call((n, d), weight=torch.randn(n, d).relu()),
        "other_gamma": lambda n, d: _call((n, d), [torch.bool, torch.float32][d % 2], gamma=1.5),
    },
    edge_cases=edge_cases,
    bad_inputs=bad_inputs,
    scale=scale,
)
