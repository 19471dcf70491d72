"""Draws the loss curves and some detections and masks."""

from pathlib import Path

import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from torch import Tensor

from export_examples.demo import digits, language_model
from export_examples.demo.training import Outcome

CANVASES_SHOWN = 6


def _draw_curve(axes: Axes, outcome: Outcome) -> None:
    task, losses, handover = outcome.task, outcome.losses, outcome.task.python_steps
    axes.plot(losses[: handover + 1], linewidth=1, label="Python")
    axes.plot(range(handover, len(losses)), losses[handover:], linewidth=1, label="C++")
    first, *_, last = outcome.quality.values()
    title = f"{task.name} ({task.losses})\n{task.quality_name}\n{first:.1%} → {last:.1%}"
    axes.set_title(title, fontsize=10)
    axes.set(xlabel="step", ylabel="loss", yscale="log")
    axes.legend()


def _draw_detections(axes: Axes, image: Tensor, boxes: Tensor, labels: Tensor) -> None:
    height, width = image.shape
    axes.imshow(image, cmap="gray_r", extent=(0, width, height, 0))
    axes.set(xticks=[], yticks=[])
    for (x1, y1, x2, y2), label in zip(boxes.tolist(), labels.tolist(), strict=True):
        if label >= 0:
            axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, color="tab:red"))
            axes.text(x1 + 0.3, y1 + 0.3, str(label), color="tab:red", va="top", weight="bold")


def _draw_mask(axes: Axes, mask: Tensor) -> None:
    colours = torch.tensor(colormaps["tab10"](range(digits.CLASSES)))
    axes.imshow(torch.cat([torch.ones_like(colours[:1]), colours])[mask])
    axes.set(xticks=[], yticks=[])


def draw(outcomes: dict[str, Outcome], path: Path) -> None:
    figure = Figure(figsize=(14, 8.6), layout="constrained")
    rows = figure.subfigures(3, 1, squeeze=False, height_ratios=[3, 2, 2])
    curves, detections, masks = rows.flat
    for axes, outcome in zip(curves.subplots(1, len(outcomes)), outcomes.values(), strict=True):
        _draw_curve(axes, outcome)

    images = outcomes["detector"].task.held_out[0][:CANVASES_SHOWN]
    with torch.no_grad():
        boxes, labels = outcomes["detector"].model.cpu().detect(images)
        classes = outcomes["segmenter"].model.cpu().segment(images)
    detections.suptitle("Detections of held-out digits", fontsize=10)
    for index, axes in enumerate(detections.subplots(1, CANVASES_SHOWN)):
        _draw_detections(axes, images[index, 0], boxes[index], labels[index])
    masks.suptitle("Their segmentation, with a colour for each digit", fontsize=10)
    for index, axes in enumerate(masks.subplots(1, CANVASES_SHOWN)):
        _draw_mask(axes, classes[index])
    figure.supxlabel(f"{digits.CREDIT}\n{language_model.CREDIT}", fontsize=8)
    figure.savefig(path, dpi=110)
