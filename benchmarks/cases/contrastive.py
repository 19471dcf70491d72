from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.case import Case, Inputs

WIDTH = 512


def plain(first: Tensor, second: Tensor, target: Tensor, margin: float = 1.0) -> Tensor:
    return F.hinge_embedding_loss(F.pairwise_distance(first, second), target, margin=margin)


def make(rows: int) -> Inputs:
    return [torch.randn(rows, WIDTH), torch.randn(rows, WIDTH), torch.randn(rows).sign()]


def cases() -> Iterator[Case]:
    yield Case(
        group="large",
        name=f"contrastive {WIDTH} f32",
        operator="contrastive_loss",
        make=make,
        batch=262_144,
        plain=plain,
        wanted=(0, 1),
        # The typical distance, so that half of the dissimilar pairs are pushed apart.
        options={"margin": (2.0 * WIDTH) ** 0.5},
        spare_bytes=lambda inputs: 16 * len(inputs[0]),
    )
