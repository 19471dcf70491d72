import torch

from table._maps import focal_terms, heatmap, map_shape, with_blanks
from table._row import Bad, Operator


def reference(
    pred_hm,
    gt_hm,
    pred_wh,
    gt_wh,
    pred_reg,
    gt_reg,
    mask,
    wh_weight=0.1,
    reg_weight=1.0,
    from_logits=False,
):
    focal = focal_terms(pred_hm, gt_hm, from_logits).sum()
    cells = (mask if mask.dim() == 4 else mask.unsqueeze(1)) == 1
    wh = torch.where(cells, pred_wh - gt_wh, 0).abs().sum()
    reg = torch.where(cells, pred_reg - gt_reg, 0).abs().sum()
    return (focal + wh_weight * wh + reg_weight * reg) / (gt_hm == 1).sum().clamp(min=1)


def _call(shape, mask_dtype=torch.float32, channels=(2, 2), flat_mask=False, **options):
    batch, _, height, width = shape
    heat = heatmap(shape)
    mask = torch.rand(batch, 1, height, width) < 0.2
    mask.view(-1)[-1:] = True
    logits = 2 * torch.randn(shape) - 1
    call = {"pred_hm": logits if options.get("from_logits") else logits.sigmoid(), "gt_hm": heat}
    for name, count in zip(("wh", "reg"), channels, strict=True):
        call[f"pred_{name}"] = torch.randn(batch, count, height, width)
        call[f"gt_{name}"] = torch.randn(batch, count, height, width)
    return call | {"mask": (mask[:, 0] if flat_mask else mask).to(mask_dtype)} | options


def edge_cases():
    for shape in [(1, 1, 1, 1), (0, 2, 3, 3), (2, 0, 3, 3), (2, 2, 0, 3)]:
        yield _call(shape)
    for dtype in (torch.int64, torch.float64, torch.int8):
        yield _call((2, 2, 2, 3), dtype, (3, 1), wh_weight=2.0, reg_weight=0.0)
    yield _call((1, 2, 2, 3), channels=(0, 2))
    yield _call((1, 2, 2, 3)) | {"gt_hm": torch.rand(1, 2, 2, 3) * 0.9}
    yield _call((1, 2, 1, 4)) | {"mask": torch.tensor([[[0.0, 0.5, 1.0, 2.0]]])}


def extremes(multiprocessors):
    call = _call((2, 8, 513, 513))
    yield call | {"gt_hm": with_blanks(call["gt_hm"])}


def bad_inputs():
    for name in ("gt_hm", "pred_wh", "gt_wh", "pred_reg", "gt_reg", "mask"):
        yield Bad(f"narrow {name}", RuntimeError, name, {name: torch.ones(2, 1, 1, 4)})
    yield Bad("mask with channels", RuntimeError, "mask", {"mask": torch.ones(2, 2, 1, 5)})
    flat = torch.rand(2, 3, 5)
    yield Bad("3-d heatmaps", RuntimeError, "pred_hm", {"pred_hm": flat, "gt_hm": flat})
    complex_mask = torch.ones(2, 1, 1, 5, dtype=torch.complex64)
    yield Bad("complex mask", TypeError, "mask", {"mask": complex_mask})


ROW = Operator(
    name="centernet_loss",
    reference=reference,
    predictions=("pred_hm", "pred_wh", "pred_reg"),
    rare_gradients=("gt_hm", "gt_wh", "gt_reg"),
    forms={
        "probabilities": lambda n, d: _call(map_shape(n, d)),
        "logits": lambda n, d: _call(map_shape(n, d), torch.bool, flat_mask=True, from_logits=True),
        "other_channels": lambda n, d: _call(
            map_shape(n, d), torch.uint8, (3, 1), wh_weight=0.5, reg_weight=2.0
        ),
    },
    edge_cases=edge_cases,
    extremes=extremes,
    bad_inputs=bad_inputs,
    spare_bytes=lambda call: 16 * call["mask"].numel(),
)
