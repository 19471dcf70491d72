from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.case import TYPES, Case, Function, Inputs, channels_last, dense, offset, row_view

OBJECTS = 20


def focal(pred_hm: Tensor, gt_hm: Tensor, from_logits: bool) -> Tensor:
    if from_logits:
        logits = pred_hm.float()
        p, log_p = logits.sigmoid(), F.logsigmoid(logits)
        log_q = log_p - logits
    else:
        p = pred_hm.float().clamp(1e-6, 1 - 1e-6)
        log_p, log_q = p.log(), (1 - p).log()
    return -torch.where(gt_hm == 1, (1 - p) ** 2 * log_p, (1 - gt_hm) ** 4 * p**2 * log_q).sum()


def plain(
    pred_hm: Tensor,
    gt_hm: Tensor,
    pred_wh: Tensor,
    gt_wh: Tensor,
    pred_reg: Tensor,
    gt_reg: Tensor,
    mask: Tensor,
    from_logits: bool = False,
) -> Tensor:
    wh = ((pred_wh.float() - gt_wh).abs() * mask).sum()
    reg = ((pred_reg.float() - gt_reg).abs() * mask).sum()
    return (focal(pred_hm, gt_hm, from_logits) + 0.1 * wh + reg) / (gt_hm == 1).sum().clamp(min=1)


def draw(heatmap: Tensor) -> Tensor:
    """Fills `heatmap` with Gaussians at random places, and returns the mask of their centres."""
    batch, classes, side, _ = heatmap.shape
    x, y = torch.randint(side, (2, batch, OBJECTS, 1, 1))
    cells = torch.arange(side)
    squared = (cells - x) ** 2 + (cells.unsqueeze(1) - y) ** 2
    bumps = torch.exp(-squared / 8) * (squared <= 36)
    labels = torch.randint(classes, (batch, OBJECTS, 1, 1)).expand_as(bumps)
    heatmap.copy_(torch.zeros(heatmap.shape).scatter_reduce_(1, labels, bumps, "amax"))
    return (squared == 0).any(1, keepdim=True).float()


def make(
    classes: int, side: int, dtype: torch.dtype, batch: int, layout: Function = dense
) -> Inputs:
    """float32 predictions are probabilities, and half ones are logits."""
    pred_hm = layout(batch, classes, side, side, dtype=dtype).sub_(2)
    gt_hm = layout(batch, classes, side, side, dtype=torch.float32)
    mask = draw(gt_hm)
    maps = [layout(batch, 2, side, side, dtype=kind) for kind in (dtype, torch.float32) * 2]
    return [pred_hm.sigmoid_() if dtype == torch.float32 else pred_hm, gt_hm, *maps, mask]


def cases() -> Iterator[Case]:
    for tag, dtype in TYPES.items():
        base = Case(
            group="large",
            name=f"centernet {tag}",
            operator="centernet_loss",
            make=partial(make, 80, 128, dtype),
            batch=64,
            plain=plain,
            wanted=(0, 2, 4),
            spare_bytes=lambda inputs: 16 * inputs[-1].numel(),
            floor_target=0.85,
        )
        if dtype == torch.float32:
            yield base.tenfold()
            yield base.small("centernet", partial(make, 3, 32, dtype), 1)
        else:
            base = replace(base, name=f"centernet logits {tag}", options={"from_logits": True})
        yield base
        for layout in (offset, channels_last, row_view):
            name = f"centernet layout {tag} @ {layout.__name__}"
            image_bytes = 84 * 128 * 128 * (dtype.itemsize + 4)
            yield base.swept(name, partial(make, 80, 128, dtype, layout=layout), image_bytes)
