import torch

from table import _maps
from table._row import Operator


def _call(heatmap, **options):
    return {"heatmap": heatmap} | options


ROW = Operator(
    name="heatmap_peaks",
    reference=_maps.peaks,
    predictions=("heatmap",),
    differentiable=False,
    forms=_maps.peak_forms(_call),
    edge_cases=lambda: (_call(heatmap, **options) for heatmap, options in _maps.odd_heatmaps()),
    bad_inputs=_maps.bad_searches,
    output_dtypes=lambda call: (torch.float32, None, None),
)
