import torch

from table import _maps
from table._row import Bad, Operator, widest


def reference(heatmap, pred_wh, pred_reg, stride=1.0, **options):
    scores, labels, index = _maps.peaks(heatmap, **options)
    width = max(1, heatmap.shape[3])
    centres = torch.stack([index % width, index // width], 2) + _maps.read_at(pred_reg, index)
    halves = _maps.read_at(pred_wh, index) / 2
    boxes = stride * torch.cat([centres - halves, centres + halves], 2)
    return torch.where((index >= 0).unsqueeze(2), boxes, 0), scores, labels


def _call(heatmap, **options):
    pairs = (len(heatmap), 2, *heatmap.shape[2:])
    maps = {"heatmap": heatmap, "pred_wh": 9 * torch.rand(pairs), "pred_reg": torch.rand(pairs)}
    return maps | options


def edge_cases():
    yield from (_call(heatmap, **options) for heatmap, options in _maps.odd_heatmaps())
    yield _call(torch.rand(2, 2, 5, 7), stride=4.0)


def bad_inputs():
    yield from _maps.bad_strides()
    yield from _maps.bad_searches()
    for name in ("pred_wh", "pred_reg"):
        yield Bad(f"narrow {name}", RuntimeError, name, {name: torch.ones(2, 2, 1, 4)})


ROW = Operator(
    name="centernet_decode",
    reference=reference,
    predictions=("heatmap", "pred_wh", "pred_reg"),
    differentiable=False,
    # The search is that of heatmap_peaks, whose row has its other forms.
    forms=dict(list(_maps.peak_forms(_call).items())[:2]),
    edge_cases=edge_cases,
    bad_inputs=bad_inputs,
    output_dtypes=lambda call: (widest(call["pred_wh"], call["pred_reg"]), torch.float32, None),
)
