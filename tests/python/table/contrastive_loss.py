import math

import torch

from table._row import Bad, Operator, near_zero, reduce, signs
from table._signs import SIGN_TYPES, as_signs, mostly_signs


def _distance(input1, input2, eps):
    return torch.linalg.vector_norm(input1 - input2 + eps, dim=-1)


def reference(input1, input2, target, margin=1.0, eps=1e-6, squared=False, reduction="mean"):
    distance, target = _distance(input1, input2, eps), as_signs(target)
    pull = torch.where(target != -1, distance, 0)
    push = torch.where(target != 1, (margin - distance).relu(), 0)
    return reduce((pull**2 + push**2) / 2 if squared else pull + push, reduction)


def scale(input1, input2, target, margin=1.0, eps=1e-6, squared=False, reduction="mean"):
    size = (_distance(input1, input2, eps) + abs(margin)).nan_to_num(posinf=0)
    return reduce(size**2 / 2 if squared else size, reduction)


def kinks(input1, input2, target, margin=1.0, eps=1e-6, squared=False, reduction="mean"):
    distance = _distance(input1, input2, eps)
    # Squared, the derivative close to the margin is itself a difference.
    doubtful = near_zero(margin - distance, (1e4 if squared else 1) * (distance + abs(margin)))
    return doubtful.unsqueeze(-1) if input1.dim() else doubtful


def _call(first, second, target, **options):
    """Distances are around 1, whatever the width."""
    spread = (2 * max(1, *first[-1:], 1)) ** -0.5
    inputs = {"input1": spread * torch.randn(first), "input2": spread * torch.randn(second)}
    return inputs | {"target": target} | options


def edge_cases():
    for shape in [(), (7,), (1, 1), (2, 3, 4), (0, 4), (3, 0), (2, 1, 2, 1, 2, 1, 1, 2, 3)]:
        yield _call(shape, shape, signs(*shape[:-1]))
    yield _call((3, 1, 4), (1, 2, 4), signs(3, 2), eps=0.25)
    yield _call((3, 4), (3, 1), torch.ones(3, dtype=torch.uint8), squared=True)
    for width in (3, 200):
        yield _call((20, width), (20, width), signs(20) > 0, squared=width == 3)


def bad_inputs():
    for shape in [(6, 1), (1,), (5,)]:
        yield Bad(f"target {shape}", RuntimeError, "target", {"target": signs(*shape)})
    yield Bad("complex target", TypeError, "target", {"target": signs(6).cfloat()})
    for shape in [(5,), (6, 4)]:
        yield Bad(f"input2 {shape}", RuntimeError, "input2", {"input2": torch.ones(shape)})
    for name, value in [("margin", math.nan), ("eps", math.inf)]:
        yield Bad(f"{name} {value}", ValueError, name, {name: value})


ROW = Operator(
    name="contrastive_loss",
    reference=reference,
    predictions=("input1", "input2"),
    forms={
        "signs": lambda n, d: _call((n, d), (n, d), signs(n)),
        "squared": lambda n, d: _call((n, d), (n, d), mostly_signs(n), margin=1.6, squared=True),
        "typed_signs": lambda n, d: _call(
            (n, d), (n, d), signs(n, dtype=SIGN_TYPES[d % len(SIGN_TYPES)]), margin=1.1
        ),
    },
    edge_cases=edge_cases,
    bad_inputs=bad_inputs,
    scale=scale,
    kinks=kinks,
    spare_bytes=lambda call: 16 * call["target"].numel(),
)
