"""One rank of a detector whose ranks share their count of objects: see test_distributed.py."""

import torch
from harness import pages
from harness.processes import be_a_rank
from table._maps import random_boxes

import lossops

RANKS = 2
#: The ranks that have objects.
SCENES = {"both": [0, 1], "one": [0], "neither": []}


def batch(scene):
    """Two images for each rank."""
    torch.manual_seed(0)
    boxes, labels = random_boxes((2 * RANKS, 3, 8, 8)).values()
    empty = torch.tensor([rank not in SCENES[scene] for rank in range(RANKS)])
    labels[empty.repeat_interleave(2)] = -1
    return torch.randn(2 * RANKS, 1, 8, 8), boxes, labels


def box_loss(**call):
    """The terms, and the normalizer that they were given."""
    return lossops.centernet_box_loss(**call), None


def box_loss_across_ranks(**call):
    names = pages.run("detection.md", "shared-count", torch=torch, lossops=lossops, **call)
    return names["terms"], names["normalizer"]


def train(images, boxes, labels, dense, wrap=lambda model: model, criterion=box_loss):
    torch.manual_seed(0)
    model = torch.nn.Conv2d(1, 7, 3, padding=1)
    wrapped, optimizer = wrap(model), torch.optim.SGD(model.parameters(), lr=0.01)
    heatmap, index, wh, reg = lossops.centernet_targets(boxes, labels, 3, 8, 8)
    labels = labels.masked_fill(index < 0, -1)  # The page counts labels, not valid boxes.
    for _ in range(3):
        logits, pred_wh, pred_reg = wrapped(images).split([3, 2, 2], 1)
        terms, normalizer = criterion(
            logits=logits, pred_wh=pred_wh, pred_reg=pred_reg, boxes=boxes, labels=labels
        )
        if dense:
            objects = (index >= 0).sum() if normalizer is None else normalizer
            terms = [
                lossops.gaussian_focal_loss(logits, heatmap, from_logits=True, normalizer=objects),
                lossops.indexed_l1_loss(pred_wh, index, wh, normalizer=normalizer),
                lossops.indexed_l1_loss(pred_reg, index, reg, normalizer=normalizer),
            ]
        optimizer.zero_grad()
        sum(terms).backward()
        optimizer.step()
    return model.state_dict()


def train_share(rank):
    wrap, results = torch.nn.parallel.DistributedDataParallel, {}
    for scene in SCENES:
        share = [x.chunk(RANKS)[rank] for x in batch(scene)]
        results[scene] = [
            train(*share, dense, wrap, box_loss_across_ranks) for dense in (False, True)
        ]
    return results


if __name__ == "__main__":
    be_a_rank(RANKS, train_share)
