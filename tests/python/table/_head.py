"""What the operators with a linear head have in common."""

import math

import torch
from harness import calls

from table._row import Bad

HEAD_TENSORS = ("input", "linear_weight", "linear_bias")


def head_tensors(call):
    return tuple(name for name in HEAD_TENSORS if name in call)


def _magnitudes(call):
    return calls.transform(call, lambda x: x.detach().abs().nan_to_num(0, 0, 0), HEAD_TENSORS)


def products_of(input, linear_weight, target, linear_bias=None, ignore_index=-100, **_):
    """[rows, classes]. An ignored row does not depend on its input."""
    rows = torch.where((target.long() != ignore_index).unsqueeze(-1), input, 0)
    products = rows.reshape(target.numel(), input.shape[-1]) @ linear_weight.T
    return products if linear_bias is None else products + linear_bias


def logits_of(products, logit_scale=1.0, softcap=None, temperature=1.0, **_):
    logits = logit_scale * products
    if softcap is not None:
        logits = softcap * (logits / softcap).tanh() + torch.where(logits.isneginf(), -math.inf, 0)
    return logits / temperature


def logit_sizes(**call):
    """A logit's rounding is relative to the sum of its terms' sizes. This is each row's largest."""
    sizes = _magnitudes(call)
    gain = call.get("logit_scale", 1) / call.get("temperature", 1)
    return gain * products_of(**sizes).amax(1).view(call["target"].shape)


def head_fields(of_products):
    """The fields of the row whose reference is `of_products(products, **call)`."""

    def gradient_scales(call, upstream):
        """A gradient is a sum over rows or classes, whose terms may cancel."""
        products = products_of(**call).detach().requires_grad_()
        (by_products,) = calls.gradients(of_products(products, **call), [products], upstream)
        sizes = _magnitudes(call)
        names = head_tensors(call)
        sizes = calls.leaves(sizes, names)
        sums = torch.autograd.grad(
            products_of(**sizes),
            [sizes[name] for name in names],
            by_products.abs().nan_to_num(0, 0),
        )
        return dict(zip(names, sums, strict=True))

    return {
        "reference": lambda **call: of_products(products_of(**call), **call),
        "gradient_scales": gradient_scales,
        "predictions": ("input", "linear_weight"),
        "rare_gradients": ("linear_bias",),
        "fused_targets": ("linear_bias",),
        "has_head": True,
        "accepted": accepted,
        "cancelled_scale": 1.0,
        "spare_bytes": spare_bytes,
        "index_limits": {"target": lambda call: len(call["linear_weight"])},
    }


def accepted(call):
    """Gives the weight the input's type, or leaves it in float32, rounded to the input's half."""
    weight, dtype = call["linear_weight"], call["input"].dtype
    if weight.dtype == dtype:
        return call
    stays = weight.dtype == torch.float32 and dtype.itemsize == 2
    return call | {"linear_weight": weight.to(dtype).to(weight.dtype if stays else dtype)}


def memory_bound(rows, width, classes):
    """The bytes beside the gradients that the tuned path may take."""
    return 2 * 4096 * classes + 4 * classes * width + 12 * rows * width + 128 * 10**6


def spare_bytes(call):
    return 2 * memory_bound(call["target"].numel(), *reversed(call["linear_weight"].shape))


def head(rows, classes, width=8, bias=False, ignored=None, labels=torch.int64, **options):
    """`rows` is a number or a shape. The logits have a standard deviation of 2."""
    shape = (rows,) if isinstance(rows, int) else rows
    target = torch.randint(min(classes, torch.iinfo(labels).max), shape)
    if ignored is not None:
        target.view(-1)[1::3] = options["ignore_index"] = ignored
    call = {
        "input": torch.randn(*shape, width),
        "linear_weight": 2 / math.sqrt(max(width, 1)) * torch.randn(classes, width),
        "target": target.to(labels),
    }
    return call | ({"linear_bias": torch.randn(classes)} if bias else {}) | options


def form(width, chunks=None, **options):
    """Its sizes are the rows and the classes. A single class is among the edge cases."""

    def make(rows, classes):
        chunk_size = {"chunk_size": max(rows // chunks, 2)} if chunks else {}
        return head(rows, max(classes, 2), width, **options, **chunk_size)

    return make


def edge_cases():
    for rows in [(), (0,), (2, 0), (2, 3), (2, 1, 3)]:
        yield head(rows, 4, 3, bias=True)
    yield head(3, 1)
    yield head(3, 4, 0, bias=True)
    yield head(7, 3, ignored=255, labels=torch.uint8)
    yield head(7, 3, ignored=1, bias=True, chunk_size=1)
    yield head((2, 4), 5, 9, bias=True, chunk_size=3, softcap=1.5, logit_scale=0.7)


def extremes(multiprocessors):
    """The tuned path's kernels, on whole and partial tiles, and the general path's widest rows."""
    for call in [
        head(300, 1_001, 72, ignored=-100),
        head(513, 384, 8, bias=True, softcap=5.0, chunk_size=256),
        head(256, 257, 16, logit_scale=30.0),
        head(2 * multiprocessors, 40_001, 8),
    ]:
        yield calls.cast(call, torch.bfloat16)


def bad_inputs():
    for name, wrong in [("logit_scale", (0.0, -1.0, math.inf)), ("softcap", (0.0, 1e39, math.nan))]:
        yield from (Bad(f"{name} {value}", ValueError, name, {name: value}) for value in wrong)
    yield Bad("chunk_size 0", ValueError, "chunk_size", {"chunk_size": 0})
    for name, shape in [
        ("input", ()),
        ("linear_weight", (8,)),
        ("linear_weight", (8, 5)),
        ("linear_bias", (4,)),
        ("linear_bias", (1, 5)),
    ]:
        yield Bad(f"{name} {shape}", RuntimeError, name, {name: torch.ones(shape)})
    for shape in [(5,), (6, 1)]:
        yield Bad(f"labels {shape}", RuntimeError, "target", {"target": torch.zeros(shape).long()})
    for name, value in [
        ("linear_weight", torch.ones(5, 8).double()),
        ("linear_weight", torch.ones(5, 8).bfloat16()),
        ("linear_bias", torch.ones(5).long()),
        ("target", torch.ones(6)),
    ]:
        yield Bad(f"{value.dtype} {name}", TypeError, name, {name: value})
