"""Dice and cross-entropy on float16 logits, with int64 labels."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.case import Case, Function, Inputs, channels_last, dense

#: Each shape is images, classes and then positions. The CPU has a sixteenth of the first of those.
SHAPES = [(2, 14, 128, 128, 128), (2, 118, 128, 128, 128), (16, 19, 512, 1024)]
CLASSES = [2, 3, 4, 8, 16, 32, 64, 150, 256, 257, 512, 1000]
#: Its planes are not aligned for vector loads.
ODD_SHAPE = (16, 19, 513, 513)
SMOOTH = 1e-5


def _dice(intersection: Tensor, predicted: Tensor, labelled: Tensor) -> Tensor:
    return 1 - ((2 * intersection + SMOOTH) / (predicted + labelled + SMOOTH)).mean()


def one_hot(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    wide, positions = logits.float(), list(range(2, logits.dim()))
    p = wide.softmax(1)
    target = torch.zeros_like(p).scatter_(1, labels.unsqueeze(1), 1)
    dice = _dice((p * target).sum(positions), p.sum(positions), target.sum(positions))
    return dice, F.cross_entropy(wide, labels)


def compared(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    log_p = logits.flatten(2).float().log_softmax(1)
    classes = torch.arange(logits.shape[1], device=logits.device).unsqueeze(1)
    p, target = log_p.exp(), labels.flatten(1).unsqueeze(1) == classes
    dice = _dice((p * target).sum(2), p.sum(2), target.sum(2))
    return dice, -log_p.gather(1, labels.flatten(1).unsqueeze(1)).mean()


def make(layout: Function, shape: tuple[int, ...], depth: int) -> Inputs:
    images, classes, _, *rest = shape
    logits = layout(images, classes, depth, *rest, dtype=torch.float16)
    return [logits.mul_(2), torch.randint(classes, (images, depth, *rest))]


def _case(group: str, layout: Function, shape: tuple[int, ...]) -> Case:
    return Case(
        group=group,
        name=f"{' x '.join(map(str, shape))}, {layout.__name__}",
        operator="dice_cross_entropy",
        make=partial(make, layout, shape),
        batch=shape[2],
        plain=one_hot,
        alternatives=(compared,),
        wanted=(0,),
        spare_bytes=lambda inputs: 6 * 10**6,
        floor_target=0.6,
        peers=("eager", "compile"),
        goals={"compile": 3.0},
        # Unscaled, these gradients would underflow float16.
        upstream=65_536,
    )


def cases() -> Iterator[Case]:
    for layout in (dense, channels_last):
        for shape in SHAPES:
            yield _case("segmentation", layout, shape)
        for shape in [*((2, count, 2**16 // count, 1024) for count in CLASSES), ODD_SHAPE]:
            yield replace(_case("segmentation-classes", layout, shape), peers=("eager",), goals={})
