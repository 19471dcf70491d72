"""A quick check of each operator's kernels on one device, for ``python -m lossops``."""

from collections.abc import Callable

import torch
from torch import Tensor

from lossops import functional

Loss = Callable[..., Tensor]


def sample_calls() -> dict[Loss, list[Tensor]]:
    """Inputs for each operator. The first input is the one to differentiate."""
    generator = torch.Generator().manual_seed(0)

    def uniform(*shape: int) -> Tensor:
        return 0.1 + 0.8 * torch.rand(shape, generator=generator)

    rows = [uniform(6, 37) for _ in range(3)]
    signs = (uniform(6, 37) - 0.5).sign()
    maps = [uniform(2, 2, 5, 7) for _ in range(6)]
    centres = uniform(2, 1, 5, 7) > 0.8
    maps[1].masked_fill_(centres, 1.0)
    return {
        functional.triplet_margin_loss: rows,
        functional.margin_ranking_loss: [rows[0], rows[1], signs],
        functional.hinge_embedding_loss: [rows[0], signs],
        functional.poly_loss: [rows[0], torch.arange(6)],
        functional.centernet_loss: [*maps, centres],
    }


def check(loss: Loss, inputs: list[Tensor], device: torch.device) -> None:
    """Raises unless float32 on ``device`` agrees with float64 on the CPU.

    The reference gradient comes from finite differences, so it does not use a backward kernel.
    """
    first, *others = (tensor.to(device, copy=True) for tensor in inputs)
    value = loss(first.requires_grad_(), *others)
    (gradient,) = torch.autograd.grad(value, first)

    exact, *exact_others = (x.double() if x.is_floating_point() else x for x in inputs)
    step = 1e-7
    nudges = step * torch.eye(exact.numel(), dtype=exact.dtype).view(-1, *exact.shape)
    rises = [loss(exact + h, *exact_others) - loss(exact - h, *exact_others) for h in nudges]
    slopes = torch.stack(rises).view_as(exact) / (2 * step)

    expected = loss(exact, *exact_others)
    torch.testing.assert_close(value.detach().cpu().double(), expected, rtol=1e-5, atol=0)
    tolerance = 1e-5 * slopes.abs().max().item()
    torch.testing.assert_close(gradient.cpu().double(), slopes, rtol=0, atol=tolerance)
