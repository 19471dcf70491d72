"""Names the digit in an image, with poly_loss."""

import torch
from torch import Tensor, nn

import lossops
from export_examples.demo.digits import CLASSES, Digits
from export_examples.demo.layers import digit_encoder
from export_examples.demo.task import Task


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.logits = digit_encoder(CLASSES)
        self.criterion = lossops.PolyLoss(epsilon=1.0, label_smoothing=0.05, expected_grad=1.0)

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        return self.criterion(self.logits(images), labels)

    @torch.jit.export
    def quality(self, images: Tensor, labels: Tensor) -> Tensor:
        return (self.logits(images).argmax(1) == labels).float().mean()


def make_task(training: Digits, held_out: Digits) -> Task:
    return Task(
        name="classifier",
        losses="poly",
        quality_name="accuracy",
        model=Classifier(),
        training=(training.images, training.labels),
        held_out=(held_out.images, held_out.labels),
        python_steps=30,
        cpp_steps=400,
    )
