import torch

from table import _maps
from table._row import Bad, Operator, reduce


def _weighted(errors, index, weight, normalizer, reduction):
    weight = torch.ones_like(errors) if weight is None else weight.double()
    weight = weight.unsqueeze(2) if weight.dim() == 2 else weight
    counts = (index >= 0).unsqueeze(2) & ((weight != 0) | errors.isfinite())
    terms = torch.where(counts, weight, 0) * torch.where(counts, errors, 0).abs()
    return reduce(terms, reduction, _maps.divisor((index >= 0).sum(), normalizer))


def reference(input, index, target, weight=None, normalizer=None, reduction="mean"):
    return _weighted(_maps.read_at(input, index) - target, index, weight, normalizer, reduction)


def scale(input, index, target, weight=None, normalizer=None, reduction="mean"):
    sizes = (_maps.read_at(input, index).abs() + target.abs()).nan_to_num(posinf=0)
    return _weighted(sizes, index, weight, normalizer, reduction)


def _call(shape, slots=7, dtype=torch.int64, weight=None, **options):
    """`weight` maps the target's shape to the weight's."""
    batch, channels, height, width = shape
    index = torch.randint(max(1, height * width), (batch, slots))
    index[:, 1::3] = -1
    index[:, -1:] = index[:, :1]
    target = torch.randn(batch, slots, channels)
    call = {"input": torch.randn(shape), "index": index.clamp(max=height * width - 1).to(dtype)}
    if weight:
        options["weight"] = torch.randn(weight(*target.shape)).relu()
    return call | {"target": target} | options


def many_slots():
    return _call((2, 2, 90, 101), 9001, torch.int16, lambda b, k, c: (b, k))


def edge_cases():
    for shape in [(1, 1, 1, 1), (0, 2, 3, 3), (2, 0, 3, 3), (2, 2, 0, 3)]:
        yield _call(shape)
    yield _call((2, 2, 3, 3), slots=0)
    yield _call((2, 2, 3, 3), slots=1, dtype=torch.uint8)
    yield _call((2, 10, 3, 3), weight=lambda b, k, c: (1, 1, c))
    yield _call((2, 2, 3, 3)) | {"weight": torch.rand(2, 7) < 0.5}
    yield _call((2, 2, 3, 3)) | {"index": torch.full((2, 7), -1)}
    for normalizer in _maps.normalizers():
        yield _call((2, 2, 3, 3), normalizer=normalizer)


def bad_inputs():
    yield from _maps.bad_normalizers()
    yield Bad("3-d input", RuntimeError, "input", {"input": torch.ones(2, 3, 5)})
    yield Bad("floating index", TypeError, "index", {"index": torch.ones(2, 7)})
    for name, shape in [("index", (7,)), ("index", (3, 7)), ("target", (2, 7, 2))]:
        value = torch.ones(shape, dtype=torch.int64 if name == "index" else None)
        yield Bad(f"{name} {shape}", RuntimeError, name, {name: value})
    for shape in [(3,), (7, 3), (2, 7, 2), (1, 2, 7, 3)]:
        yield Bad(f"weight {shape}", RuntimeError, "weight", {"weight": torch.ones(shape)})


ROW = Operator(
    name="indexed_l1_loss",
    reference=reference,
    predictions=("input",),
    rare_gradients=("target", "weight"),
    forms={
        "plain": lambda n, d: _call(_maps.map_shape(n, d)),
        "weight_a_slot": lambda n, d: _call(
            _maps.map_shape(n, d), 20, torch.int32, lambda b, k, c: (b, k)
        ),
        "few_slots": lambda n, d: _call((min(n, 3), d, 2, 3), 5, weight=lambda b, k, c: (b, 1, c)),
        "crowded": lambda n, d: _call(_maps.map_shape(n, d), 600, weight=lambda *shape: shape),
    },
    edge_cases=edge_cases,
    bad_inputs=bad_inputs,
    scale=scale,
    extremes=lambda multiprocessors: [many_slots()],
    index_limits={"index": lambda call: call["input"].shape[2:].numel()},
)
