import torch

from table import _maps
from table._row import Bad, Operator


def _terms(error, logits, pred_wh, pred_reg, boxes, labels, normalizer=None, **options):
    heatmap, index, wh, reg = _maps.targets(boxes, labels, *logits.shape[1:], **options)
    used = (index >= 0).unsqueeze(2)
    terms = [_maps.focal_terms(logits, heatmap, from_logits=True)]
    for prediction, target in [(pred_wh, wh), (pred_reg, reg)]:
        terms.append(torch.where(used, error(_maps.read_at(prediction, index), target), 0).abs())
    return tuple(term.sum() / _maps.divisor(used.sum(), normalizer) for term in terms)


def reference(**call):
    return _terms(torch.sub, **call)


def scale(**call):
    return [x + _maps.UNDERFLOW for x in _terms(lambda x, y: x.abs() + y.abs(), **call)]


def _call(shape, slots=7, dtype=torch.int64, **options):
    pairs = (shape[0], 2, *shape[2:])
    maps = {"logits": 2 * torch.randn(shape) - 1, "pred_wh": 9 * torch.rand(pairs)}
    return (
        maps | {"pred_reg": torch.rand(pairs)} | _maps.random_boxes(shape, slots, dtype) | options
    )


def _crowded(shape):
    call = _call(shape, _maps.crowd(shape), torch.int32, radius_rule="exact", min_radius=1)
    return _maps.in_pixels(call, 4.0)


def _aligned(rows, width):
    """Eight classes make every image a whole number of packs, in either memory format."""
    return _call((min(rows, 2), 8, (rows + 15) // 16, width), min_overlap=0.5)


def edge_cases():
    for shape in [(1, 1, 1, 1), (0, 2, 3, 3), (2, 0, 3, 3), (2, 2, 0, 3)]:
        yield _call(shape)
    yield _call((2, 2, 3, 3), slots=0)
    yield _call((2, 2, 3, 3)) | {"labels": torch.full((2, 7), -1)}
    yield _call((1, 2, 4, 6)) | _maps.odd_boxes()
    yield _maps.in_pixels(_call((2, 2, 5, 7)), 0.3)
    for normalizer in _maps.normalizers():
        yield _call((2, 2, 3, 3), normalizer=normalizer)


def bad_inputs():
    yield from _maps.bad_boxes()
    yield from _maps.bad_normalizers()
    yield Bad("3-d logits", RuntimeError, "logits", {"logits": torch.ones(2, 3, 5)})
    for name in ("pred_wh", "pred_reg"):
        yield Bad(f"three channels of {name}", RuntimeError, name, {name: torch.ones(2, 3, 1, 5)})
    yield Bad("boxes of one image", RuntimeError, "boxes", _maps.random_boxes((1, 3, 1, 5)))
    yield Bad("integer boxes", TypeError, "boxes", {"boxes": torch.ones(2, 7, 4).long()})


ROW = Operator(
    name="centernet_box_loss",
    reference=reference,
    predictions=("logits", "pred_wh", "pred_reg"),
    forms={
        "plain": lambda n, d: _call(_maps.map_shape(n, d)),
        "crowded": lambda n, d: _crowded(_maps.map_shape(n, d)),
        "aligned": _aligned,
    },
    edge_cases=edge_cases,
    bad_inputs=bad_inputs,
    scale=scale,
    index_limits={"labels": lambda call: call["logits"].shape[1]},
)
