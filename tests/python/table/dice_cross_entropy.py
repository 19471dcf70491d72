import math

import torch

from table import _segmentation
from table._row import Bad, Operator
from table._segmentation import images


def reference(include_background=True, batch=False, smooth=1e-5, alpha=0.5, beta=0.5, **call):
    *sums, cross_entropy = _segmentation.sums(**call)
    sums = (x[:, 0 if include_background else 1 :] for x in sums)
    intersection, predicted, labelled = (x.sum(0) if batch else x for x in sums)
    hits = intersection + smooth / 2
    total = hits + alpha * (predicted - intersection) + beta * (labelled - intersection)
    scores = torch.where(total == 0, 1, hits / torch.where(total == 0, 1, total))
    return 1 - scores.mean(), cross_entropy


def scale(**call):
    """The Dice loss is a difference from 1."""
    dice, cross_entropy = reference(**call)
    return dice + 0.1, cross_entropy


def edge_cases():
    for call in _segmentation.edge_cases():
        yield from (call, call | {"batch": True, "smooth": 0.0})
    yield images((2, 4, 3), include_background=False, smooth=1.0, alpha=0.0, beta=2.0)


def bad_inputs():
    yield from _segmentation.bad_inputs()
    for name in ("smooth", "alpha", "beta"):
        for value in (-1.0, math.inf, math.nan):
            yield Bad(f"{name} {value}", ValueError, name, {name: value})


TVERSKY = {"include_background": False, "batch": True, "smooth": 0.0, "alpha": 0.3, "beta": 0.7}

ROW = Operator(
    name="dice_cross_entropy",
    reference=reference,
    forms={"plain": _segmentation.plain, "tversky": _segmentation.every_option(**TVERSKY)},
    edge_cases=edge_cases,
    bad_inputs=bad_inputs,
    scale=scale,
    of_module=sum,
    **_segmentation.FIELDS,
)
