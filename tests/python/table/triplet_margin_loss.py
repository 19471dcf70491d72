import math

import torch

from table._row import Bad, Operator, near_zero, reduce

NAMES = ("anchor", "positive", "negative")


def _differences(anchor, positive, negative, eps, swap):
    pairs = [(anchor, positive), (anchor, negative)] + [(positive, negative)] * swap
    return [x - y + eps for x, y in pairs]


def _norm(difference, p):
    if p == 0:  # A count: `sign` keeps it in the graph, with a gradient of 0.
        return difference.sign().abs().sum(-1)
    return torch.linalg.vector_norm(difference, p, dim=-1)


def _near_and_far(anchor, positive, negative, p=2.0, eps=1e-6, swap=False):
    near, *far = (_norm(x, p) for x in _differences(anchor, positive, negative, eps, swap))
    return near, torch.minimum(*far) if swap else far[0]


def reference(margin=1.0, reduction="mean", **rest):
    near, far = _near_and_far(**rest)
    return reduce((near - far + margin).relu(), reduction)


def scale(margin=1.0, reduction="mean", **rest):
    near, far = _near_and_far(**rest)
    return reduce((near + far + margin).nan_to_num(posinf=0), reduction)


def kinks(anchor, positive, negative, margin=1.0, p=2.0, eps=1e-6, swap=False, reduction="mean"):
    near, far = _near_and_far(anchor, positive, negative, p, eps, swap)
    doubtful = near_zero(near - far + margin, near + far + margin)
    differences = _differences(anchor, positive, negative, eps, swap)
    if swap:
        doubtful |= near_zero(_norm(differences[1], p) - _norm(differences[2], p), 2 * far)
    for difference in differences if p == math.inf else ():
        sizes = difference.abs()
        top = sizes.amax(-1, keepdim=True)
        doubtful |= (near_zero(top - sizes, top) & (sizes != top)).any(-1)
    return doubtful.unsqueeze(-1) if anchor.dim() else doubtful


def backward_bytes(call):
    """The gradient of a broadcast input is summed from one float32 tensor of the full shape."""
    full = torch.broadcast_shapes(*(call[name].shape for name in NAMES))
    return sum(4 * full.numel() for name in NAMES if call[name].shape != full)


def _call(*shapes, **options):
    shapes = shapes * 3 if len(shapes) == 1 else shapes
    return {name: torch.randn(shape) for name, shape in zip(NAMES, shapes, strict=True)} | options


def edge_cases():
    for shape in [(), (7,), (1, 1), (2, 3, 4), (0, 4), (3, 0), (2, 1, 2, 1, 2, 1, 1, 2, 3)]:
        yield _call(shape)
    for p in [0.0, 0.5, 1.5, 7.0, math.inf, -1.0, -math.inf]:
        yield _call((4, 5), p=p, margin=2.5)
        yield _call((4, 5), p=p, swap=True, eps=0.25)
    yield _call((3, 1, 4), (1, 2, 4), (3, 2, 4), swap=True)
    # Each pair broadcasts on its own, so the two distances are over different widths.
    yield _call((3, 1), (3, 4), (3, 1))
    yield _call((3, 1), (3, 4), (3, 6), margin=3.0)
    yield _call((3, 4), (3, 1), (3, 1), swap=True)


def bad_inputs():
    for margin in (0.0, -7.0, math.nan):
        yield Bad(f"margin {margin}", ValueError, "margin", {"margin": margin})
    for p in (math.nan, 1e-6):
        yield Bad(f"p {p}", ValueError, "p", {"p": p})
    for shape in [(5,), (6, 4), (4, 5)]:
        for name in NAMES:
            yield Bad(f"{name} {shape}", RuntimeError, name, {name: torch.ones(shape)})


ROW = Operator(
    name="triplet_margin_loss",
    reference=reference,
    predictions=NAMES,
    forms={
        "p2": lambda n, d: _call((n, d)),
        "p2_swap": lambda n, d: _call((n, d), swap=True, margin=0.3),
        "p1": lambda n, d: _call((n, d), p=1.0, swap=d % 2 == 1, margin=0.7),
        "p3": lambda n, d: _call((n, d), p=3.0, swap=d % 2 == 0),
        "p_inf": lambda n, d: _call((n, d), p=math.inf, margin=0.3),
        "three_dimensions": lambda n, d: _call((2, (n + 1) // 2, d)),
        "shared_negative": lambda n, d: _call((n, d), (n, d), (1, d)),
    },
    edge_cases=edge_cases,
    bad_inputs=bad_inputs,
    scale=scale,
    kinks=kinks,
    gradients_cancel=True,
    spare_bytes=lambda call: 16 * call["anchor"].shape[:-1].numel(),
    backward_bytes=backward_bytes,
)
