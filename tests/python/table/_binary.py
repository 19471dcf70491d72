"""What the losses of logits against binary targets share."""

import torch
import torch.nn.functional as F

from table._row import Bad


def nll(share, logit):
    """What has no share adds nothing, even at an infinite logit."""
    return -share * F.logsigmoid(logit.masked_fill((share == 0) & logit.isinf(), 0))


def weighted(terms, weight, *inputs):
    """`weight * terms(*inputs)`, where a weight of 0 hides whatever the inputs hold."""
    inputs = [x.double() for x in inputs]
    if weight is None:
        return terms(*inputs)
    counts = (weight != 0) | terms(*inputs).isfinite()
    shown = (torch.where(counts, x, 0) for x in inputs)
    return torch.where(counts, weight.double() * terms(*shown), 0)


def sample(shape, dtype=torch.float32, **options):
    return {
        "input": 3 * torch.randn(shape),
        "target": (torch.rand(shape) < 0.3).to(dtype),
    } | options


def edge_cases():
    for shape in [(), (0,), (2, 3, 4, 5), (2, 1, 2, 1, 2, 1, 1, 2, 3)]:
        yield sample(shape)
    yield {"input": torch.zeros(3), "target": torch.tensor([0.0, 0.25, 1.0])}
    yield sample((3, 4), torch.uint8, weight=torch.rand(3, 4) < 0.5)


def bad_inputs(*factors):
    yield Bad("target that broadcasts", RuntimeError, "target", {"target": torch.ones(6, 1)})
    yield Bad("complex target", TypeError, "target", {"target": torch.ones(6, 5).cfloat()})
    for name in factors:
        for shape in [(6,), (1, 6, 5)]:
            yield Bad(f"{name} {shape}", RuntimeError, name, {name: torch.ones(shape)})
        yield Bad(f"complex {name}", TypeError, name, {name: torch.ones(5).cfloat()})
