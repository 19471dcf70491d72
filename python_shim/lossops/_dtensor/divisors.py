"""What one rank's rows add to the divisor of a mean."""

from typing import NamedTuple

import torch
from torch import Tensor

from lossops import functional
from lossops._dtensor.sharding import Call


class Divisor(NamedTuple):
    part: Tensor
    #: The sum of the ranks' parts is raised to this.
    least: float


def _label_weights(call: Call) -> Tensor:
    labels = call["target"].long()
    counts = labels != call["ignore_index"]
    if call["weight"] is None:
        return counts
    # The operator itself reports a label that is out of range.
    weights = call["weight"][labels.clamp(0, len(call["weight"]) - 1)]
    return weights.to(torch.promote_types(weights.dtype, torch.float32)).where(counts, 0)


def _slots_in_use(call: Call) -> Tensor:
    # Whether a box is valid does not depend on its class, so one class is drawn.
    labels = call["labels"].long().clamp(max=0)
    height, width = call["logits"].shape[2:]
    targets = functional.centernet_targets(
        call["boxes"], labels, 1, height, width, stride=call["stride"]
    )
    return targets[1] >= 0


def divisor_of(operator: str, call: Call) -> Divisor | None:
    """Returns None if the divisor is the number of losses."""
    if "ignore_index" in call and not call["target"].is_floating_point():
        return Divisor(_label_weights(call).sum().double(), -torch.inf)
    if operator == "distillation_loss":
        mask, input = call["mask"], call["input"]
        counts = input.new_ones(input.shape[:-1], dtype=torch.bool) if mask is None else mask.bool()
    elif operator == "gaussian_focal_loss":
        counts = call["target"] == 1
    elif operator == "centernet_loss":
        counts = call["gt_hm"] == 1
    elif operator == "indexed_l1_loss":
        counts = call["index"].long() >= 0
    elif operator == "centernet_box_loss":
        counts = _slots_in_use(call)
    else:
        return None
    return Divisor(counts.count_nonzero().double(), 1)
