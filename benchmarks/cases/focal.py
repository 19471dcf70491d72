"""The focal losses and binary cross-entropy, on CenterNet's heatmaps."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.case import TYPES, Case, Inputs
from benchmarks.cases import centernet


def gaussian(input: Tensor, target: Tensor, from_logits: bool = False) -> Tensor:
    return centernet.focal(input, target, from_logits) / (target == 1).sum().clamp(min=1)


def poly(input: Tensor, target: Tensor) -> Tensor:
    logits = input.float()
    p = logits.sigmoid()
    miss = p + target - 2 * p * target
    entropy = F.binary_cross_entropy_with_logits(logits, target, reduction="none")
    return ((0.75 - 0.5 * target) * miss**2 * (entropy + miss)).mean()


def bce(input: Tensor, target: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(input.float(), target)


def make_gaussian(dtype: torch.dtype, batch: int) -> Inputs:
    return centernet.make(80, 128, dtype, batch)[:2]


def make_poly(dtype: torch.dtype, batch: int) -> Inputs:
    logits, heatmap = make_gaussian(torch.bfloat16, batch)
    return [logits.to(dtype), heatmap.eq_(1)]


def cases() -> Iterator[Case]:
    for tag, dtype in TYPES.items():
        logits = dtype != torch.float32
        base = Case(
            group="large",
            name=f"gaussian focal {'logits ' * logits}{tag}",
            operator="gaussian_focal_loss",
            make=partial(make_gaussian, dtype),
            batch=64,
            plain=gaussian,
            wanted=(0,),
            options={"from_logits": logits},
            floor_target=0.85,
        )
        yield base
        binary = replace(
            base,
            name=f"poly focal {tag}",
            operator="poly_focal_loss",
            make=partial(make_poly, dtype),
            plain=poly,
            options={},
            floor_target=0.9,
        )
        yield binary
        name = "binary_cross_entropy_with_logits"
        yield replace(binary, group="binary", name=f"BCE {tag}", operator=name, plain=bce)
