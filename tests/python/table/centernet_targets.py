import math

import torch

from table import _maps
from table._row import Bad, Operator, widest


def _call(shape, slots=7, dtype=torch.int64, **options):
    sizes = dict(zip(("num_classes", "height", "width"), shape[1:], strict=True))
    return _maps.random_boxes(shape, slots, dtype) | sizes | options


def _crowded(shape):
    call = _call(shape, _maps.crowd(shape), torch.int32, radius_rule="exact", min_radius=1)
    return _maps.in_pixels(call, 4.0)


def edge_cases():
    for shape in [(1, 1, 1, 1), (0, 2, 3, 3), (2, 0, 3, 3), (2, 2, 0, 3)]:
        yield _call(shape)
    yield _call((2, 2, 3, 3), slots=0)
    yield _call((2, 2, 5, 5), dtype=torch.uint8, min_overlap=0.1, min_radius=2)
    yield _call((2, 2, 5, 5), min_overlap=1.0)
    yield _maps.in_pixels(_call((2, 2, 5, 7)), 0.3)
    yield _call((1, 2, 4, 6)) | _maps.odd_boxes()


def bad_inputs():
    yield Bad("too wide", RuntimeError, "width times the classes", {"width": 2**40})
    yield from _maps.bad_boxes()
    for name in ("num_classes", "height", "width"):
        yield Bad(f"negative {name}", ValueError, name, {name: -1})


def result_bytes(call):
    heatmap = math.prod(call[name] for name in ("num_classes", "height", "width"))
    return 4 * len(call["boxes"]) * heatmap + 40 * call["labels"].numel()


ROW = Operator(
    name="centernet_targets",
    reference=_maps.targets,
    predictions=("boxes",),
    differentiable=False,
    forms={
        "plain": lambda n, d: _call(_maps.map_shape(n, d)),
        "crowded": lambda n, d: _crowded(_maps.map_shape(n, d)),
    },
    edge_cases=edge_cases,
    bad_inputs=bad_inputs,
    spare_bytes=result_bytes,
    output_dtypes=lambda call: (torch.float32, None, *[widest(call["boxes"])] * 2),
    index_limits={"labels": lambda call: call["num_classes"]},
)
