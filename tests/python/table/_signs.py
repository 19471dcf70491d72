"""What the losses with a target of signs have in common."""

import torch

from table._row import Bad, signs

SIGN_TYPES = [torch.int8, torch.int16, torch.int32, torch.int64, torch.float64]


def mostly_signs(*shape):
    """A few targets that are neither 1 nor -1 among many that are."""
    return torch.where(torch.rand(shape) < 0.1, torch.randn(shape).round(decimals=1), signs(*shape))


def typed_signs(rows, width):
    return signs(rows, width, dtype=SIGN_TYPES[(rows + width) % len(SIGN_TYPES)])


def as_signs(target):
    """In float64, with a bool's false as -1."""
    return target.double() * 2 - 1 if target.dtype == torch.bool else target.double()


def bad_signs(takes_bool=False):
    if not takes_bool:
        yield Bad("bool target", TypeError, r"2 \* target - 1", {"target": signs(6, 5) > 0})
    yield Bad("complex target", TypeError, "target", {"target": signs(6, 5).cfloat()})
    yield Bad("target that does not broadcast", RuntimeError, "target", {"target": signs(6, 4)})


def byte_an_element(call):
    shapes = {value.shape for value in call.values() if isinstance(value, torch.Tensor)}
    if len(shapes) == 1:
        return call["target"].numel()
    return 16 * sum(torch.broadcast_shapes(*shapes))
