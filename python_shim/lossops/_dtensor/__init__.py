"""The functions on DTensors: each rank runs the operator on its shards, and the results are joined.

This package is imported only when a function meets a DTensor.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lossops._arguments import autocast_dtype
from lossops._dtensor import classes, segmentation
from lossops._dtensor.axes import SEGMENTATION
from lossops._dtensor.divisors import divisor_of
from lossops._dtensor.sharding import Call, Sharding, tensors_of

Function = Callable[..., Any]


def _as_tuple(result: Tensor | tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return (result,) if isinstance(result, Tensor) else tuple(result)


def _mean(function: Function, local: Call, sharding: Sharding, positions: int) -> list[Tensor]:
    """Returns the mean of the whole batch. Where it can, a kernel divides, so hints still hold."""
    name, ranks = function.__name__, sharding.batch_ranks
    if local.get("normalizer") is not None:
        return [ranks.sum(x) for x in _as_tuple(function(**local))]
    own = divisor_of(name, local)
    if own is None:
        hint = local["expected_grad"] and local["expected_grad"] / max(positions, 1)
        total = function(**local | {"reduction": "sum", "expected_grad": hint})
        return [ranks.sum(total) / positions]
    divisor = ranks.sum(own.part).clamp(min=own.least)
    if "normalizer" not in local:
        share = own.part.clamp(min=own.least) / divisor
        mean = function(**local | {"expected_grad": None})
        return [ranks.sum(mean * share.to(mean.dtype))]
    results = function(**local | {"normalizer": divisor.detach()})
    # This factor is 1. It gives class weights their gradient, and a mean of nothing its NaN.
    factor = divisor.detach() / divisor
    return [ranks.sum(x) * factor.to(x.dtype) for x in _as_tuple(results)]


def _on_meta(call: Call) -> Call:
    tensors = {
        key: torch.empty(x.shape, dtype=x.dtype, device="meta")
        for key, x in tensors_of(call).items()
    }
    # Autocast, which would round the left operand of these products, passes over the meta device.
    for left, right in [("input", "linear_weight"), ("query", "keys")]:
        if left in tensors and right in tensors:
            tensors[left] = tensors[left].to(autocast_dtype(call[left]))
    return call | tensors


def run(function: Function, values: tuple[object, ...]) -> object:
    name = function.__name__
    call = dict(zip(inspect.signature(function).parameters, values, strict=True))
    # The whole call is checked first, so that every rank raises the same error.
    on_meta = _on_meta(call)
    expected = function(**on_meta)
    is_reduced = call.get("reduction", "mean" if name.endswith("_loss") else "none") != "none"

    sharding = Sharding(name, call)
    local = call | {key: sharding.local(key, x) for key, x in tensors_of(call).items()}
    if sharding.class_ranks.mesh_dims:
        results = classes.run(name, local, sharding)
    elif name in SEGMENTATION and sharding.batch_ranks.mesh_dims:
        results = segmentation.run(name, local, sharding.batch_ranks, len(on_meta["input"]))
    elif not is_reduced or not sharding.batch_ranks.mesh_dims:
        results = _as_tuple(function(**local))
    elif call.get("reduction") == "sum":
        results = (sharding.batch_ranks.sum(function(**local)),)
    else:
        terms = function(**on_meta | {"reduction": "none"}) if "reduction" in call else None
        results = tuple(_mean(function, local, sharding, 0 if terms is None else terms.numel()))

    pairs = zip(results, _as_tuple(expected), strict=True)
    joined = [sharding.joined(x, whole) for x, whole in pairs]
    if isinstance(expected, Tensor):
        return joined[0]
    return type(expected)(*joined) if hasattr(expected, "_fields") else tuple(joined)
