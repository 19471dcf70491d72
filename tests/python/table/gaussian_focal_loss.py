import math

import torch
from harness import calls, layouts

from table import _maps
from table._row import Bad, Operator, reduce


def reference(input, target, from_logits=False, normalizer=None, reduction="mean", **options):
    terms = _maps.focal_terms(input, target, from_logits, **options)
    return reduce(terms, reduction, _maps.divisor((target == 1).sum(), normalizer))


def _call(shape, **options):
    logits = 2 * torch.randn(shape) - 1
    input = logits if options.get("from_logits") else logits.sigmoid()
    return {"input": input, "target": _maps.heatmap(shape)} | options


def edge_cases():
    for shape in [(), (0,), (2, 3, 4, 5), (2, 1, 2, 1, 2, 1, 1, 2, 3)]:
        yield _call(shape)
    for normalizer in _maps.normalizers():
        yield _call((3, 4), normalizer=normalizer)
    yield _call((3, 4), eps=0.125)
    yield _call((3, 4), alpha=0.0, beta=0.0, from_logits=True)
    yield _call((3, 4)) | {"target": 0.9 * torch.rand(3, 4)}


def mostly_zeros(**options):
    """Large enough for one pass on a GPU to skip the target's all-zero chunks."""
    call = _call((4_200_003,), **options)
    return call | {"target": _maps.with_blanks(call["target"])}


def extremes(multiprocessors):
    yield mostly_zeros()
    logits = calls.cast(mostly_zeros(from_logits=True), torch.bfloat16, ["input"])
    yield calls.place(logits, layouts.offset)


def bad_inputs():
    yield from _maps.bad_normalizers()
    for name, value in [("alpha", -1.0), ("beta", math.inf), ("eps", -0.1), ("eps", 0.6)]:
        yield Bad(f"{name} {value}", ValueError, name, {name: value})
    yield Bad("target that broadcasts", RuntimeError, "target", {"target": torch.ones(6, 1)})
    yield Bad("integer target", TypeError, "target", {"target": torch.ones(6, 5).long()})


ROW = Operator(
    name="gaussian_focal_loss",
    reference=reference,
    predictions=("input",),
    rare_gradients=("target",),
    forms={
        "probabilities": lambda n, d: _call((n, d)),
        "logits": lambda n, d: _call((n, d), from_logits=True),
        "other_exponents": lambda n, d: _call((n, d), alpha=1.5, beta=3.0, from_logits=d % 2 == 0),
    },
    edge_cases=edge_cases,
    extremes=extremes,
    bad_inputs=bad_inputs,
    scale=lambda **call: reference(**call) + _maps.UNDERFLOW,
)
