import math

import torch
import torch.nn.functional as F
from harness import calls

from table import _head
from table._row import Bad, Operator, reduce

VECTORS = ("query", "keys")


def operands(query, keys, normalize=True, rounded_to=None, **_):
    """Unit vectors are rounded to the query's type, `rounded_to`. Their gradient is not."""
    units = [F.normalize(x, dim=1) if normalize else x for x in (query, keys)]
    return [x + (x.to(rounded_to) - x).detach() if rounded_to else x for x in units]


def of_logits(logits, symmetric=False, key_ids=None, reduction="mean", **_):
    pairs, keys = logits.shape
    is_own = torch.eye(pairs, keys, dtype=torch.bool, device=logits.device)
    left_out = is_own if key_ids is None else key_ids[:pairs, None].long() == key_ids.long()

    def terms(logits, left_out):
        # The positive stands apart, so that a confident pair keeps its small loss.
        gaps = (logits - logits.diagonal()[:, None]).masked_fill(left_out, -math.inf)
        top = F.pad(gaps.detach(), (0, 1)).amax(1)
        rest = (gaps - top[:, None]).exp().sum(1) + 0 * logits.diagonal()  # That passes NaN on.
        return top + (rest + (-top).expm1()).log1p()

    losses = terms(logits, left_out)
    if symmetric:
        losses = (losses + terms(logits[:, :pairs].T, left_out[:, :pairs].T)) / 2
    return reduce(losses, reduction)


def factor(temperature=0.05, scale=None, **_):
    return 1 / temperature if scale is None else scale.sum()


def reference(**call):
    query, keys = operands(**call)
    return of_logits(factor(**call) * query @ keys.T, **call)


def _doubt(units, rounded_to):
    """How far apart the roundings of an element are that float32 cannot choose between."""
    lower, upper = ((units * (1 + step)).to(rounded_to).double() for step in (-4e-7, 4e-7))
    return (upper - lower).abs().nan_to_num(0, 0, 0)


def scale(**call):
    """Each logit brings its own rounding, which is relative to the sum of its terms' sizes."""
    query, keys = (x.abs().nan_to_num(0, 0, 0) for x in operands(**call))
    sizes = query @ keys.T / 10
    if dtype := call.get("rounded_to"):
        doubts = [_doubt(x, dtype) for x in operands(**call | {"rounded_to": None})]
        sizes += 2e5 * (doubts[0] @ keys.T + query @ doubts[1].T)  # It is allowed 1e-5 of this.
    if call.get("symmetric"):
        sizes[:, : len(query)] = sizes[:, : len(query)].maximum(sizes[:, : len(query)].T)
    largest = abs(factor(**call)) * F.pad(sizes, (0, 1)).amax(1)
    return reference(**call) + reduce(largest, call.get("reduction", "mean"))


def gradient_scales(call, upstream):
    """A gradient is a sum over pairs, whose terms may cancel, and so may its projection."""
    query, keys = (x.detach() for x in operands(**call))
    gain = torch.as_tensor(factor(**call)).detach()
    logits = (gain * query @ keys.T).requires_grad_()
    (by_logits,) = calls.gradients(of_logits(logits, **call), [logits], upstream)
    sizes, query, keys = (x.abs().nan_to_num(0, 0, 0) for x in (by_logits, query, keys))
    sums = {"query": sizes @ keys * gain.abs(), "keys": sizes.T @ query * gain.abs()}
    if call.get("normalize", True):
        for name in VECTORS:
            sums[name] /= call[name].detach().norm(dim=1, keepdim=True).clamp(min=1e-12)
    return sums | {"scale": (sizes * (query @ keys.T)).sum()}


def accepted(call):
    head = _head.accepted({"input": call["query"], "linear_weight": call["keys"]})
    return call | {"keys": head["linear_weight"]}


def pairs(rows, width, extra=0, ids=None, **options):
    """A query and its key have a cosine of about 0.4. `ids` is the number of different ones."""
    keys = torch.randn(rows + extra, width)
    call = {"query": 0.4 * keys[:rows] + torch.randn(rows, width), "keys": keys}
    return call | ({"key_ids": torch.randint(ids, (len(keys),))} if ids else {}) | options


def form(chunks=None, learned=False, masked=False, **options):
    """Its sizes are the pairs and the width. The work grows with the square of the pairs."""

    def make(rows, width):
        rows = min(rows, 700)
        call = pairs(rows, width, rows // 3 * masked, (rows // 2 + 1) * masked, **options)
        if not call.get("normalize", True):
            call = calls.transform(call, lambda x: x / math.sqrt(width), VECTORS)
        call |= {"chunk_size": max(rows // chunks, 2)} if chunks else {}
        return call | ({"scale": torch.tensor(5.0)} if learned else {})

    return make


def edge_cases():
    for symmetric in (False, True):
        options = {"symmetric": symmetric, "temperature": 0.5}
        yield pairs(0, 3, **options)
        yield pairs(0, 3, extra=2, **options, scale=torch.tensor(2.0))
        yield pairs(1, 3, **options)
        yield pairs(1, 3, extra=4, **options)
        yield pairs(3, 0, **options)
        yield pairs(5, 4, ids=1, **options)
        yield pairs(5, 4, extra=2, ids=3, chunk_size=1, **options, scale=torch.tensor([[-2.0]]))
        yield pairs(4, 3, normalize=False, chunk_size=3, **options, scale=torch.tensor([0.0]))
        yield pairs(4, 3, **options, key_ids=torch.tensor([255, 1, 255, 2], dtype=torch.uint8))


def extremes(multiprocessors):
    """The tuned path's kernels on whole and partial tiles, and offsets that must be corrected."""
    for symmetric in (False, True):
        for call in [
            pairs(300, 72, extra=101, ids=150, scale=torch.tensor(10.0)),
            pairs(513, 8, chunk_size=256, temperature=0.01),
            pairs(384, 16, normalize=False, temperature=4.0),
        ]:
            yield calls.cast(call, torch.bfloat16, VECTORS) | {"symmetric": symmetric}


def bad_inputs():
    for value in (0.0, -1.0, math.inf, math.nan):
        yield Bad(f"temperature {value}", ValueError, "temperature", {"temperature": value})
    yield Bad("chunk_size 0", ValueError, "chunk_size", {"chunk_size": 0})
    yield Bad("fewer keys", RuntimeError, "keys to have at least 6", {"keys": torch.ones(5, 5)})
    for name, shape in [
        ("query", (5,)),
        ("query", (2, 3, 5)),
        ("keys", (6,)),
        ("keys", (6, 4)),
        ("scale", (2,)),
    ]:
        yield Bad(f"{name} {shape}", RuntimeError, name, {name: torch.ones(shape)})
    for shape in [(5,), (6, 1)]:
        yield Bad(f"ids {shape}", RuntimeError, "key_ids", {"key_ids": torch.zeros(shape).long()})
    for name, value in [
        ("keys", torch.ones(6, 5).double()),
        ("keys", torch.ones(6, 5).bfloat16()),
        ("scale", torch.tensor(20)),
        ("key_ids", torch.ones(6)),
    ]:
        yield Bad(f"{value.dtype} {name}", TypeError, name, {name: value})


ROW = Operator(
    name="info_nce_loss",
    reference=reference,
    rounds=True,
    predictions=VECTORS,
    forms={
        "plain": form(),
        "chunked": form(chunks=2, learned=True, masked=True, normalize=False),
        "symmetric": form(symmetric=True, learned=True),
        "symmetric_chunked": form(chunks=3, masked=True, symmetric=True, temperature=0.2),
    },
    edge_cases=edge_cases,
    extremes=extremes,
    bad_inputs=bad_inputs,
    has_head=True,
    accepted=accepted,
    independent_rows=False,
    rare_gradients=("scale",),
    fused_targets=("scale",),
    scale=scale,
    gradient_scales=gradient_scales,
    cancelled_scale=1.0,
    spare_bytes=lambda call: 2 * _head.memory_bound(*call["query"].shape, len(call["keys"])),
)
