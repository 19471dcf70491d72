"""Gives each pixel of a canvas the class of its digit, or that of the background."""

import torch
from torch import Tensor, nn

import lossops
from export_examples.demo.canvases import draw_canvases
from export_examples.demo.digits import CLASSES, Digits
from export_examples.demo.layers import conv_block
from export_examples.demo.task import Task


class Segmenter(nn.Module):
    """A coarse branch tells which digit is near, and a fine one where its ink is."""

    def __init__(self) -> None:
        super().__init__()
        self.coarse = nn.Sequential(
            conv_block(1, 16, stride=2),
            conv_block(16, 32, stride=2),
            conv_block(32, 48),
            conv_block(48, 48),
            nn.Conv2d(48, 1 + CLASSES, 1),
            nn.Upsample(scale_factor=4.0, mode="bilinear"),
        )
        self.fine = nn.Sequential(nn.BatchNorm2d(1), nn.Conv2d(1, 1 + CLASSES, 1))
        self.criterion = lossops.DiceCrossEntropyLoss(include_background=False, batch=True)

    def logits(self, images: Tensor) -> Tensor:
        return self.coarse(images) + self.fine(images)

    def forward(self, images: Tensor, masks: Tensor) -> Tensor:
        return self.criterion(self.logits(images), masks)

    @torch.jit.export
    def segment(self, images: Tensor) -> Tensor:
        return self.logits(images).argmax(1)

    @torch.jit.export
    def quality(self, images: Tensor, masks: Tensor) -> Tensor:
        found = self.segment(images)
        return (found == masks)[(found > 0) | (masks > 0)].float().mean()


def make_task(training: Digits, held_out: Digits) -> Task:
    seen, unseen = draw_canvases(training, 5000), draw_canvases(held_out, 400)
    return Task(
        name="segmenter",
        losses="Dice and cross-entropy",
        quality_name="ink given the right digit",
        model=Segmenter(),
        training=(seen.images, seen.masks),
        held_out=(unseen.images, unseen.masks),
        python_steps=100,
        cpp_steps=500,
        learning_rate=2e-2,
    )
