"""The segmentation operators on a batch that is sharded by image."""

import torch
from torch import Tensor

from lossops import functional
from lossops._dtensor.ranks import Ranks
from lossops._dtensor.sharding import Call


def _dice_terms(call: Call, intersection: Tensor, predicted: Tensor, labelled: Tensor) -> Tensor:
    """This is ops/families/segmentation/dice.h, which no operator applies to given sums."""
    misses = call["alpha"] * (predicted - intersection) + call["beta"] * (labelled - intersection)
    total = intersection + call["smooth"] / 2 + misses
    return (misses / total.where(total != 0, 1))[..., 0 if call["include_background"] else 1 :]


def run(operator: str, call: Call, ranks: Ranks, images: int) -> tuple[Tensor, ...]:
    """`call` has this rank's images, of `images` in all."""
    weight = call["weight"]
    *sums, mean = functional.segmentation_sums(
        call["input"], call["target"], weight, call["ignore_index"]
    )
    sums_in_double = [x.double() for x in sums]
    weights = (sums_in_double[2] * (1 if weight is None else weight.detach())).sum()
    divisor = ranks.sum(weights)
    cross_entropy = ranks.sum(mean * (weights / divisor.where(divisor != 0, 1)).to(mean.dtype))
    if operator == "segmentation_sums":
        return *sums, cross_entropy
    if call["batch"]:
        dice = _dice_terms(call, *ranks.sum(torch.stack(sums_in_double).sum(1))).mean()
    else:
        dice = ranks.sum(_dice_terms(call, *sums_in_double).mean(1).sum()) / images
    return dice.to(mean.dtype), cross_entropy
