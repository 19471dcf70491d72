"""What the losses with a target of signs have in common."""

import torch

from table._row import Bad, signs

SIGN_TYPES = [torch.int8, torch.int16, torch.int32, torch.int64, torch.float64]


def mostly_signs(*shape):
    """A few targets that are neither 1 nor -1 among many that are."""
    return torch.where(torch.rand(shape) < 0.1, torch.randn(shape).round(decimals=1), signs(*shape))


def typed_signs(rows, width):
    return signs(rows, width, dtype=SIGN_TYPES[(rows + width) % len(SIGN_TYPES)])


def bad_signs():
    for dtype in (torch.bool, torch.complex64):
        yield Bad(f"{dtype} target", TypeError, "target", {"target": torch.ones(6, 5, dtype=dtype)})
    yield Bad("target that does not broadcast", RuntimeError, "target", {"target": signs(6, 4)})


def byte_an_element(call):
    shapes = {value.shape for value in call.values() if isinstance(value, torch.Tensor)}
    if len(shapes) == 1:
        return call["target"].numel()
    return 16 * sum(torch.broadcast_shapes(*shapes))
