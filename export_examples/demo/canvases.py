"""Data for detection and segmentation: digits of several sizes, scattered over a canvas."""

import random
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from export_examples.demo.digits import Digits

CANVAS_SIZE = 32
DIGIT_SIZES = range(8, 14)
MOST_DIGITS = 3
LEAST_INK = 0.25

Box = tuple[int, int, int, int]


@dataclass(frozen=True)
class Canvases:
    images: Tensor  # [N, 1, CANVAS_SIZE, CANVAS_SIZE]
    boxes: Tensor  # [N, MOST_DIGITS, 4]: x1, y1, x2, y2 in pixels
    labels: Tensor  # [N, MOST_DIGITS]; -1 in an empty slot
    masks: Tensor  # [N, CANVAS_SIZE, CANVAS_SIZE], uint8: 1 + the digit where there is ink, else 0


def _overlap(a: Box, b: Box) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def _scatter_boxes() -> list[Box]:
    """Up to MOST_DIGITS squares that do not overlap."""
    boxes: list[Box] = []
    for size in random.choices(DIGIT_SIZES, k=2 * MOST_DIGITS):
        x, y = random.choices(range(CANVAS_SIZE - size + 1), k=2)
        box = (x, y, x + size, y + size)
        if not any(_overlap(box, other) for other in boxes):
            boxes.append(box)
    return boxes[:MOST_DIGITS]


def draw_canvases(digits: Digits, count: int) -> Canvases:
    scaled = {size: F.interpolate(digits.images, size, mode="bilinear") for size in DIGIT_SIZES}
    images = torch.zeros(count, 1, CANVAS_SIZE, CANVAS_SIZE)
    boxes = torch.zeros(count, MOST_DIGITS, 4)
    labels = torch.full((count, MOST_DIGITS), -1)
    masks = torch.zeros(count, CANVAS_SIZE, CANVAS_SIZE, dtype=torch.uint8)
    for canvas in range(count):
        for slot, (x1, y1, x2, y2) in enumerate(_scatter_boxes()):
            digit = random.randrange(len(digits.labels))
            images[canvas, :, y1:y2, x1:x2] = scaled[x2 - x1][digit]
            boxes[canvas, slot] = torch.tensor([x1, y1, x2, y2])
            labels[canvas, slot] = digits.labels[digit]
            masks[canvas, y1:y2, x1:x2] = 1 + digits.labels[digit]
    return Canvases(images, boxes, labels, masks * (images[:, 0] >= LEAST_INK))
