"""A quick check of each operator's kernels on one device, for ``python -m lossops``."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lossops import functional

Operator = Callable[..., Any]
Arguments = list[Any]

WITHOUT_GRADIENTS = (
    functional.centernet_targets,
    functional.heatmap_peaks,
    functional.centernet_decode,
)


def sample_calls() -> dict[Operator, Arguments]:
    """Arguments for each operator. The first is the one to differentiate."""
    generator = torch.Generator().manual_seed(0)

    def uniform(*shape: int) -> Tensor:
        return 0.1 + 0.8 * torch.rand(shape, generator=generator)

    rows = [uniform(6, 37) for _ in range(3)]
    signs = (uniform(6, 37) - 0.5).sign()
    maps = [uniform(2, 2, 5, 7) for _ in range(6)]
    centres = uniform(2, 1, 5, 7) > 0.8
    maps[1].masked_fill_(centres, 1.0)
    boxes = torch.cat([uniform(2, 3, 2), 4 + uniform(2, 3, 2)], 2)
    labels = torch.tensor([[0, 1, -1], [1, 1, 0]])
    return {
        functional.triplet_margin_loss: rows,
        functional.margin_ranking_loss: [rows[0], rows[1], signs],
        functional.hinge_embedding_loss: [rows[0], signs],
        functional.poly_loss: [rows[0], torch.arange(6)],
        functional.centernet_loss: [*maps, centres],
        functional.contrastive_loss: [rows[0], rows[1], signs[:, 0]],
        functional.logistic_ranking_loss: [rows[0], rows[1], signs],
        functional.batch_triplet_loss: [rows[0], torch.arange(6) // 2],
        functional.gaussian_focal_loss: maps[:2],
        functional.indexed_l1_loss: [maps[0], labels, uniform(2, 3, 2)],
        functional.poly_focal_loss: [rows[0], signs > 0],
        functional.centernet_targets: [boxes, labels, 2, 5, 7],
        functional.centernet_box_loss: [*maps[:3], boxes, labels],
        functional.heatmap_peaks: maps[:1],
        functional.centernet_decode: maps[:3],
    }


def _outputs(operator: Operator, *arguments: object) -> tuple[Tensor, ...]:
    result = operator(*arguments)
    return (result,) if isinstance(result, Tensor) else result


def _widened(argument: object) -> object:
    if isinstance(argument, Tensor) and argument.is_floating_point():
        return argument.double()
    return argument


def check(operator: Operator, arguments: Arguments, device: torch.device) -> None:
    """Raises unless float32 on ``device`` agrees with float64 on the CPU.

    The reference gradient comes from finite differences, so it does not use a backward kernel.
    """
    first, *others = (x.to(device) if isinstance(x, Tensor) else x for x in arguments)
    first = first.detach().requires_grad_()
    outputs = _outputs(operator, first, *others)
    exact, exact_others = arguments[0].double(), [_widened(x) for x in arguments[1:]]
    for actual, expected in zip(outputs, _outputs(operator, exact, *exact_others), strict=True):
        torch.testing.assert_close(actual.detach().to(expected), expected, rtol=1e-5, atol=0)
    if operator in WITHOUT_GRADIENTS:
        return

    def loss(point: Tensor) -> Tensor:
        return _outputs(operator, point, *exact_others)[0]

    step = 1e-7
    nudges = step * torch.eye(exact.numel(), dtype=exact.dtype).view(-1, *exact.shape)
    slopes = torch.stack([loss(exact + h) - loss(exact - h) for h in nudges]) / (2 * step)
    (gradient,) = torch.autograd.grad(outputs[0], first)
    tolerance = 1e-5 * slopes.abs().max().item()
    torch.testing.assert_close(gradient.to(slopes).flatten(), slopes, rtol=0, atol=tolerance)
