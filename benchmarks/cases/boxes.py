"""From boxes to targets, and to the loss."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

import lossops
from benchmarks.case import TYPES, Case, Function, Inputs, channels_last, dense
from benchmarks.cases import centernet
from benchmarks.targets import TIE

CLASSES, SIDE = 80, 128
#: Boxes in an image -> its slots.
CROWDS = {20: 128, 1000: 1000}


def read_at(maps: Tensor, index: Tensor) -> Tensor:
    cells = index.clamp(min=0).unsqueeze(1).expand(-1, maps.size(1), -1)
    return maps.flatten(2).gather(2, cells).transpose(1, 2).float()


def indexed_l1(input: Tensor, index: Tensor, target: Tensor) -> Tensor:
    used = (index >= 0).unsqueeze(2)
    return ((read_at(input, index) - target).abs() * used).sum() / used.sum().clamp(min=1)


def dense_loss(
    logits: Tensor,
    pred_wh: Tensor,
    pred_reg: Tensor,
    boxes: Tensor,
    labels: Tensor,
    heatmap: Tensor,
    index: Tensor,
    wh: Tensor,
    reg: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """It is handed its targets, and does not look at the boxes."""
    focal = centernet.focal(logits, heatmap, True) / (index >= 0).sum().clamp(min=1)
    return focal, indexed_l1(pred_wh, index, wh), indexed_l1(pred_reg, index, reg)


def draw(boxes: Tensor, labels: Tensor, num_classes: int, height: int, width: int) -> Inputs:
    """With no loop over the boxes, at the price of a map for each. All are on the map."""
    low, high = boxes.double().chunk(2, -1)
    s, a = (high - low).sum(-1, keepdim=True), (high - low).prod(-1, keepdim=True)
    radius = (((1.96 * s**2 + 3.36 * a).sqrt() - 1.4 * s) / 2).floor()  # The least of the roots.
    x, y = ((low + high) / 2).floor().chunk(2, -1)
    across, down = (
        (torch.exp(-18 * (d / (2 * radius + 1)) ** 2) * (d.abs() <= radius)).float()
        for d in (torch.arange(n, device=x.device) - c for n, c in [(width, x), (height, y)])
    )
    bumps = down.unsqueeze(3) * across.unsqueeze(2) * (labels >= 0)[..., None, None]
    planes = labels.clamp(min=0)[..., None, None].expand_as(bumps)
    heatmap = bumps.new_zeros(len(boxes), num_classes, height, width)
    return [heatmap.scatter_reduce_(1, planes, bumps, "amax")]


def make_boxes(objects: int, batch: int) -> Inputs:
    """Sides are 2 to 64 cells, and as in photographs small boxes are the most common."""
    centres = SIDE * 0.99 * torch.rand(batch, CROWDS[objects], 2)
    sizes = 2 * 32 ** torch.rand(batch, CROWDS[objects], 1) * (0.7 + 0.3 * torch.rand_like(centres))
    labels = torch.randint(CLASSES, centres.shape[:2])
    labels[:, objects:] = -1
    return [torch.cat([centres - sizes / 2, centres + sizes / 2], 2), labels]


def make_loss(objects: int, dtype: torch.dtype, layout: Function, batch: int) -> Inputs:
    boxes, labels = make_boxes(objects, batch)
    maps = [layout(batch, count, SIDE, SIDE, dtype=dtype) for count in (CLASSES, 2, 2)]
    heatmap, *slots = lossops.centernet_targets(boxes, labels, CLASSES, SIDE, SIDE)
    heatmap = torch.empty_like(maps[0], dtype=torch.float32).copy_(heatmap)
    return [maps[0].sub_(2), *maps[1:], boxes, labels, heatmap, *slots]


def make_split_head(batch: int) -> Inputs:
    """The three maps are channels of one channels-last tensor."""
    boxes, labels = make_boxes(20, batch)
    labels.clamp_(max=2)
    maps = channels_last(batch, 7, SIDE, SIDE, dtype=torch.float32).split([3, 2, 2], 1)
    targets = lossops.centernet_targets(boxes, labels, 3, SIDE, SIDE)
    return [maps[0].sub_(2), *maps[1:], boxes, labels, *targets]


def make_indexed(batch: int) -> Inputs:
    _, pred_wh, *_, index, wh, _ = make_loss(20, torch.float32, dense, batch)
    return [pred_wh, index, wh]


def make_scattered(channels: int, side: int, slots: int, batch: int) -> Inputs:
    index = torch.randint(side * side, (batch, slots))
    return [torch.randn(batch, channels, side, side), index, torch.randn(batch, slots, channels)]


def cases() -> Iterator[Case]:
    row = partial(Case, "detection", batch=32, floor_target=None, peers=("eager", "compile"))
    for objects in CROWDS:
        for tag, dtype in TYPES.items():
            loss = row(
                f"box loss {objects} boxes {tag}",
                "centernet_box_loss",
                partial(make_loss, objects, dtype, dense),
                plain=dense_loss,
                wanted=(0, 1, 2),
                own_inputs=5,
                goals={"compile": 2 if objects == 20 else TIE},
            )
            yield loss
        make = partial(make_loss, objects, torch.bfloat16, channels_last)
        yield replace(loss, name=f"{loss.name} channels-last", make=make, goals={"compile": TIE})
        yield row(
            f"targets {objects} boxes",
            "centernet_targets",
            partial(make_boxes, objects),
            plain=draw,
            wanted=(),
            options={"num_classes": CLASSES, "height": SIDE, "width": SIDE},
            peers=("eager", "zero"),
            compared=slice(1),
            goals={"zero": 1 / 1.5},
        )
    yield loss.awkward("box loss split head", make_split_head, 32)
    indexed = row("indexed L1", "indexed_l1_loss", make_indexed, plain=indexed_l1, wanted=(0,))
    yield indexed
    yield indexed.awkward("indexed L1 256 channels 8 slots", partial(make_scattered, 256, 7, 8), 64)
    yield replace(
        indexed,
        name="indexed L1 500000 slots",
        make=partial(make_scattered, 2, 1024, 500_000),
        batch=4,
        spare_bytes=lambda inputs: 64 * inputs[1].numel(),
        goals={"eager": 1},
    )
