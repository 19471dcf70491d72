"""Finds and names the digits on a canvas, with centernet_loss."""

from typing import Final

import torch
from torch import Tensor, nn
from torch.nn import functional as F

import lossops
from export_examples.demo.canvases import CANVAS_SIZE, MOST_DIGITS, Canvases, draw_canvases
from export_examples.demo.digits import CLASSES, Digits
from export_examples.demo.layers import conv_block
from export_examples.demo.task import Task

STRIDE = 4
CELLS = CANVAS_SIZE // STRIDE


def intersection_over_union(a: Tensor, b: Tensor) -> Tensor:
    """Of boxes ``[..., 4]``, with broadcasting."""
    sides = torch.minimum(a[..., 2:], b[..., 2:]) - torch.maximum(a[..., :2], b[..., :2])
    shared = sides.clamp(min=0).prod(-1)
    areas = (a[..., 2:] - a[..., :2]).prod(-1) + (b[..., 2:] - b[..., :2]).prod(-1)
    return shared / (areas - shared)


class Detector(nn.Module):
    stride: Final[int]
    most_digits: Final[int]
    least_score: Final[float]

    def __init__(self) -> None:
        super().__init__()
        self.stride = STRIDE
        self.most_digits = MOST_DIGITS
        self.least_score = 0.3
        self.features = nn.Sequential(
            conv_block(1, 16),
            conv_block(16, 32, stride=2),
            conv_block(32, 48, stride=2),
            conv_block(48, 48),
            conv_block(48, 48),
        )
        self.heatmap = nn.Conv2d(48, CLASSES, 1)
        self.size = nn.Conv2d(48, 2, 1)
        self.offset = nn.Conv2d(48, 2, 1)
        # Nearly every cell is background, so start from that guess.
        self.heatmap.bias = nn.Parameter(torch.full((CLASSES,), -4.0))
        self.criterion = lossops.CenterNetLoss(wh_weight=0.5, from_logits=True, expected_grad=1.0)

    def forward(
        self, images: Tensor, heatmap: Tensor, size: Tensor, offset: Tensor, mask: Tensor
    ) -> Tensor:
        x = self.features(images)
        return self.criterion(
            self.heatmap(x), heatmap, self.size(x), size, self.offset(x), offset, mask
        )

    @torch.jit.export
    def detect(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Boxes in pixels and labels, laid out as in Canvases."""
        x = self.features(images)
        scores, classes = self.heatmap(x).sigmoid().max(1)
        peaks = scores * (scores == F.max_pool2d(scores, 3, stride=1, padding=1))
        best, cells = peaks.flatten(1).topk(self.most_digits)
        regression = torch.cat([self.size(x), self.offset(x)], 1).flatten(2).mT
        size, offset = regression.take_along_dim(cells[..., None], 1).chunk(2, -1)
        centres = torch.stack([cells % x.size(3), cells // x.size(3)], -1) + offset
        boxes = torch.cat([centres - size / 2, centres + size / 2], -1) * self.stride
        return boxes, classes.flatten(1).gather(1, cells).masked_fill(best < self.least_score, -1)

    @torch.jit.export
    def quality(self, images: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        found_boxes, found_labels = self.detect(images)
        overlaps = intersection_over_union(boxes[:, :, None], found_boxes[:, None]) >= 0.5
        found = (overlaps & (labels[:, :, None] == found_labels[:, None])).any(2)
        return found[labels >= 0].float().mean()


def draw_targets(canvases: Canvases) -> tuple[Tensor, ...]:
    """The heatmap, size, offset and mask maps, in cells."""
    count = len(canvases.images)
    canvas, slot = (canvases.labels >= 0).nonzero(as_tuple=True)
    top_left, bottom_right = (canvases.boxes[canvas, slot] / STRIDE).chunk(2, -1)
    centres = (top_left + bottom_right) / 2
    cells = centres.long()
    x, y = cells.unbind(-1)

    dx, dy = (torch.arange(CELLS) - cells[..., None]).unbind(1)
    bumps = torch.exp(-(dx[:, None] ** 2 + dy[..., None] ** 2))
    planes = (canvas * CLASSES + canvases.labels[canvas, slot])[:, None, None].expand_as(bumps)
    heatmap = torch.zeros(count * CLASSES, CELLS, CELLS).scatter_reduce(0, planes, bumps, "amax")

    size, offset = torch.zeros(count, 2, CELLS, CELLS), torch.zeros(count, 2, CELLS, CELLS)
    mask = torch.zeros(count, CELLS, CELLS, dtype=torch.bool)
    size[canvas, :, y, x] = bottom_right - top_left
    offset[canvas, :, y, x] = centres - cells
    mask[canvas, y, x] = True
    return heatmap.unflatten(0, (count, CLASSES)), size, offset, mask


def make_task(training: Digits, held_out: Digits) -> Task:
    seen, unseen = draw_canvases(training, 5000), draw_canvases(held_out, 400)
    return Task(
        name="detector",
        losses="CenterNet",
        quality_name="digits found with the right class",
        model=Detector(),
        training=(seen.images, *draw_targets(seen)),
        held_out=(unseen.images, unseen.boxes, unseen.labels),
        python_steps=120,
        cpp_steps=600,
        learning_rate=8e-3,
    )
