import math

import torch

from table import _head, poly_loss
from table._head import head
from table._maps import bad_normalizers, divisor, normalizers
from table._row import Bad, Operator, reduce


def _reduced(terms, target, weight=None, ignore_index=-100, reduction="mean", normalizer=None, **_):
    counts = target.long() != ignore_index
    shares = counts if weight is None else counts * weight[target.long() * counts]
    count = shares.sum() if normalizer is None else divisor(None, normalizer)
    return reduce(torch.where(counts, terms.view(target.shape), 0), reduction, count)


def of_products(products, epsilon=0.0, z_loss=0.0, label_smoothing=0.0, **call):
    logits = _head.logits_of(products, **call)
    shared = {name: call[name] for name in ("weight", "ignore_index") if name in call}
    terms = poly_loss.reference(
        logits,
        call["target"].flatten(),
        epsilon,
        reduction="none",
        label_smoothing=label_smoothing,
        **shared,
    )
    return _reduced(terms + z_loss * logits.logsumexp(1) ** 2 if z_loss else terms, **call)


def scale(**call):
    """A negative epsilon makes the loss a difference, and each logit brings its own rounding."""
    value = ROW.reference(**call | {"epsilon": abs(call.get("epsilon", 0))})
    return value + _reduced(_head.logit_sizes(**call) / 50, **call)


def _weight(classes):
    return torch.rand(classes) + 0.25


def _every_option(rows, classes):
    call = _head.form(7, bias=True, ignored=-1, labels=torch.int32)(rows, classes)
    terms = {"label_smoothing": 0.1, "epsilon": 1.0, "z_loss": 0.01}
    return call | terms | {"weight": _weight(max(classes, 2)), "logit_scale": 0.8, "softcap": 4.0}


def edge_cases():
    yield from _head.edge_cases()
    yield head(5, 4, epsilon=-1.0, weight=_weight(4), label_smoothing=1.0)
    yield head(5, 3, weight=torch.tensor([0.0, 1.0, 2.0]))
    yield head(5, 3, weight=_weight(3), z_loss=0.1)
    for normalizer in normalizers():
        yield head(7, 3, ignored=1, weight=_weight(3), normalizer=normalizer, chunk_size=4)


def bad_inputs():
    yield from _head.bad_inputs()
    yield from bad_normalizers()
    for name, value in [("label_smoothing", 1.1), ("z_loss", -1.0), ("epsilon", math.nan)]:
        yield Bad(f"{name} {value}", ValueError, name, {name: value})
    yield Bad("short weight", RuntimeError, "weight", {"weight": torch.ones(4)})
    yield Bad("integer weight", TypeError, "weight", {"weight": torch.ones(5).long()})


ROW = Operator(
    name="linear_cross_entropy",
    forms={
        "plain": _head.form(8),
        "chunked": _head.form(16, chunks=2, bias=True, ignored=-100),
        "every_option": _every_option,
    },
    edge_cases=edge_cases,
    extremes=_head.extremes,
    bad_inputs=bad_inputs,
    scale=scale,
    **_head.head_fields(of_products),
)
