"""Layers that the networks share."""

from torch import nn


def conv_block(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
    )


def digit_encoder(outputs: int) -> nn.Sequential:
    """Maps images ``[N, 1, 8, 8]`` to vectors ``[N, outputs]``."""
    return nn.Sequential(
        conv_block(1, 16),
        conv_block(16, 32, stride=2),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, outputs),
    )
