"""The pointwise margin losses: ranking, logistic ranking and hinge."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.case import TYPES, Case, Function, Inputs, dense, matrix_layouts


def ranking(first: Tensor, second: Tensor, target: Tensor, margin: float = 0.0) -> Tensor:
    return F.margin_ranking_loss(first.float(), second.float(), target.float(), margin=margin)


def logistic(first: Tensor, second: Tensor, target: Tensor) -> Tensor:
    return F.softplus(target * (second - first)).mean()


def hinge(distance: Tensor, target: Tensor, margin: float = 1.0) -> Tensor:
    return F.hinge_embedding_loss(distance.float(), target.float(), margin=margin)


def make(
    scores: int, row: tuple[int, ...], dtype: torch.dtype, rows: int, layout: Function = dense
) -> Inputs:
    tensors = [layout(rows, *row, dtype=dtype) for _ in range(scores + 1)]
    tensors[-1].ge_(0).mul_(2).sub_(1)
    return tensors


def make_pairs(rows: int) -> Inputs:
    return [torch.randn(rows, 1), torch.randn(1, 16_384), torch.ones(1, 1)]


def family(name: str, operator: str, plain: Function, scores: int) -> Iterator[Case]:
    base = Case(
        group="large",
        name=f"{name} f32",
        operator=operator,
        make=partial(make, scores, (), torch.float32),
        batch=2**26,
        plain=plain,
        wanted=tuple(range(scores)),
        spare_bytes=lambda inputs: inputs[0].numel(),
    )
    yield base
    yield base.tenfold()
    yield base.small(name, base.make, 1024)
    # Half inputs often equal a round margin, and there the derivative of eager is not ours.
    base = replace(base, options={"margin": 0.3})
    for tag, dtype in TYPES.items():
        for layout, floor in [(dense, True), *matrix_layouts()]:
            maker = partial(make, scores, (1024,), dtype, layout=layout)
            row_bytes = (scores + 1) * 1024 * dtype.itemsize
            yield base.swept(f"{name} layout {tag} @ {layout.__name__}", maker, row_bytes, floor)


def cases() -> Iterator[Case]:
    rankings = list(family("ranking", "margin_ranking_loss", ranking, 2))
    yield from rankings
    yield replace(
        rankings[0],
        group="pairs",
        name="ranking pairs",
        make=make_pairs,
        batch=16_384,
        spare_bytes=lambda inputs: 16 * (inputs[0].numel() + inputs[1].numel()),
        floor_target=None,
    )
    yield replace(
        rankings[0],
        name="logistic ranking f32",
        operator="logistic_ranking_loss",
        plain=logistic,
        spare_bytes=lambda inputs: 0,
    )
    yield from family("hinge", "hinge_embedding_loss", hinge, 1)
