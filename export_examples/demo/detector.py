"""Finds and names the digits on a canvas: trained from boxes and decoded inside the model."""

from typing import Final

import torch
from torch import Tensor, nn

import lossops
from export_examples.demo.canvases import MOST_DIGITS, draw_canvases
from export_examples.demo.digits import CLASSES, Digits
from export_examples.demo.layers import conv_block
from export_examples.demo.task import Task

STRIDE = 4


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
        self.criterion = lossops.CenterNetBoxLoss(min_radius=1)

    def maps(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x = self.features(images)
        return self.heatmap(x), self.size(x), self.offset(x)

    def forward(self, images: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        logits, size, offset = self.maps(images)
        focal, wh, reg = self.criterion(logits, size, offset, boxes / self.stride, labels)
        return focal + 0.5 * wh + reg

    @torch.jit.export
    def detect(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Boxes in pixels and labels, laid out as in Canvases."""
        logits, size, offset = self.maps(images)
        boxes, scores, labels = lossops.centernet_decode(
            logits, size, offset, self.most_digits, from_logits=True
        )
        return boxes * self.stride, labels.masked_fill(scores < self.least_score, -1)

    @torch.jit.export
    def quality(self, images: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        found_boxes, found_labels = self.detect(images)
        overlaps = intersection_over_union(boxes[:, :, None], found_boxes[:, None]) >= 0.5
        found = (overlaps & (labels[:, :, None] == found_labels[:, None])).any(2)
        return found[labels >= 0].float().mean()


def make_task(training: Digits, held_out: Digits) -> Task:
    seen, unseen = draw_canvases(training, 5000), draw_canvases(held_out, 400)
    return Task(
        name="detector",
        losses="CenterNet, from boxes",
        quality_name="digits found with the right class",
        model=Detector(),
        training=(seen.images, seen.boxes, seen.labels),
        held_out=(unseen.images, unseen.boxes, unseen.labels),
        python_steps=120,
        cpp_steps=600,
        learning_rate=8e-3,
    )
