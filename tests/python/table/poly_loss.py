import math

import torch
from harness import calls

from table._maps import bad_normalizers, divisor, normalizers
from table._row import Bad, Operator, reduce


def log_softmax(logits):
    """Over the last dimension; unlike PyTorch's, it keeps the small logarithm of a sure class."""
    top, place = logits.max(-1, keepdim=True)
    is_top = torch.arange(logits.shape[-1], device=logits.device) == place
    # The top class is 0 whatever the logits are. Saying so keeps its gradient from cancelling.
    shifted = torch.where(is_top, (logits - top).detach(), logits - top)
    return shifted - torch.where(is_top, shifted, shifted.exp()).sum(-1, True).log1p()


def reference(
    input,
    target,
    epsilon=1.0,
    weight=None,
    ignore_index=-100,
    reduction="mean",
    label_smoothing=0.0,
    normalizer=None,
):
    class_dim = min(1, input.dim() - 1)
    logits = input.movedim(class_dim, -1)
    classes = logits.shape[-1]
    weight = logits.new_ones(classes) if weight is None else weight
    if target.is_floating_point():
        wanted, count = target.movedim(class_dim, -1), None
    else:
        labels = target.long().unsqueeze(-1)
        counts = labels != ignore_index
        logits = torch.where(counts, logits, 0)
        wanted = (labels == torch.arange(classes, device=input.device)).double()
        count = (wanted * counts * weight).sum()
    mass = weight * (wanted * (1 - label_smoothing) + label_smoothing / classes)
    if not target.is_floating_point():
        mass = mass * counts
    log_p = log_softmax(logits)
    log_p = torch.where((mass == 0) & log_p.isinf(), 0, log_p)
    count = count if normalizer is None else divisor(None, normalizer)
    return reduce((mass * (-log_p - epsilon * log_p.expm1())).sum(-1), reduction, count)


def scale(epsilon=1.0, weight=None, **rest):
    """A negative epsilon or weight makes the loss a difference."""
    value = reference(epsilon=abs(epsilon), weight=weight, **rest)
    if weight is None or (weight >= 0).all():
        return value
    return value.abs() + reference(epsilon=abs(epsilon), weight=weight.abs(), **rest)


def _labels(shape, dtype=torch.int64, ignored=None, **options):
    classes, positions = (shape[1], shape[:1] + shape[2:]) if len(shape) > 1 else (shape[0], ())
    target = torch.randint(0, min(classes, torch.iinfo(dtype).max), positions)
    if ignored is not None:
        target.view(-1)[1::3] = options["ignore_index"] = ignored
    return {"input": 2 * torch.randn(shape), "target": target.to(dtype)} | options


def _probabilities(shape, **options):
    target = (3 * torch.randn(shape)).softmax(min(1, len(shape) - 1))
    return {"input": 2 * torch.randn(shape), "target": target} | options


def _weight(classes):
    return torch.rand(classes) + 0.25


def _planes(rows, classes):
    height = 2 if rows % 4 == 0 else 1
    return (2, classes, height, (rows + 1) // 2 // height)


def edge_cases():
    many = (2, 3, 1, 2, 1, 2, 1, 1, 2)
    for shape in [(4,), (1, 1), (0, 3), (2, 3, 0), (2, 3, 5), (2, 3, 2, 1, 3), many]:
        yield _labels(shape)
        yield _probabilities(shape, epsilon=2.0)
    for epsilon in (0.0, -1.0):
        yield _labels((5, 4), epsilon=epsilon, weight=_weight(4), label_smoothing=1.0)
    yield _labels((7, 3), ignored=1, weight=_weight(3), label_smoothing=0.2)
    yield _labels((7, 3), torch.uint8, ignored=255)
    yield _probabilities((5, 3), weight=torch.tensor([0.0, 1.0, 2.0]))
    yield _probabilities((5, 3)) | {"target": torch.rand(5, 3)}
    for normalizer in normalizers():
        yield _labels((7, 3), ignored=1, weight=_weight(3), normalizer=normalizer)
    yield _probabilities((2, 200), normalizer=torch.tensor(3))


def extremes(multiprocessors):
    """Shared memory takes row after row: for a warp, for a block, and without room for it all."""
    for rows, classes, dtype in [
        (300, 1_031, torch.float32),
        (300, 2_057, torch.bfloat16),
        (5.5, 50_257, torch.float16),
        (3.5, 70_001, torch.float32),
        (3.5, 131_001, torch.bfloat16),
    ]:
        call = calls.cast(_labels((int(rows * multiprocessors), classes)), dtype)
        yield call
        ignored = torch.arange(len(call["target"])) % 5 == 3
        yield call | {"target": call["target"].masked_fill(ignored, -100)}
    for rows, classes in [(300, 1_000), (3.5, 70_001)]:
        call = _probabilities((int(rows * multiprocessors), classes))
        yield calls.cast(call, torch.bfloat16, ["input"])
    # Several blocks share each of these rows.
    yield _probabilities((3, 350_003))
    # These planar rows are the widest that shared memory takes, and the next.
    for classes, dtype in [(23, torch.float32), (46, torch.float16), (46, torch.bfloat16)]:
        for more in (0, 1):
            yield calls.cast(_labels((3, classes + more, 20, 28), ignored=2), dtype)


def bad_inputs():
    for smoothing in (-0.1, 1.1, math.nan):
        changes = {"label_smoothing": smoothing}
        yield Bad(f"smoothing {smoothing}", ValueError, "label_smoothing", changes)
    changes = {"target": torch.rand(6, 5), "ignore_index": 0}
    yield Bad("ignore_index with probabilities", ValueError, "ignore_index", changes)
    for shape in [(4,), (6,), (1, 5)]:
        yield Bad(f"weight {shape}", RuntimeError, "weight", {"weight": torch.ones(shape)})
    yield Bad("integer weight", TypeError, "weight", {"weight": torch.ones(5, dtype=torch.int64)})
    for shape in [(5,), ()]:
        labels = torch.zeros(shape, dtype=torch.int64)
        yield Bad(f"labels {shape}", RuntimeError, "target", {"target": labels})
    yield Bad("probabilities too narrow", RuntimeError, "target", {"target": torch.rand(6, 4)})
    yield Bad("bool labels", TypeError, "target", {"target": torch.ones(6, dtype=torch.bool)})
    yield Bad("floating labels", TypeError, r"target.*long\(\)", {"target": torch.ones(6)})
    one_hot = {"target": torch.eye(6, 5).long()}
    yield Bad("integer one-hot labels", TypeError, r"target.*argmax\(1\).*float\(\)", one_hot)
    tokens = {"input": torch.ones(2, 3, 5), "target": torch.ones(2, 3).long()}
    yield Bad("classes last", RuntimeError, r"dimension 1.*flatten\(0, 1\)", tokens)
    column = {"target": torch.ones(6, 1).long()}
    yield Bad("labels in a column", RuntimeError, r"squeeze\(1\)", column)
    yield from bad_normalizers()
    yield Bad("0-d input", RuntimeError, "input", {"input": torch.tensor(1.0)})


ROW = Operator(
    name="poly_loss",
    reference=reference,
    predictions=("input",),
    rare_gradients=("target", "weight"),
    fused_targets=("target",),
    forms={
        "labels": lambda n, c: _labels((n, c)),
        "weighted": lambda n, c: _labels((n, c), torch.int32, ignored=-100, weight=_weight(c)),
        "smoothed": lambda n, c: _labels(
            (n, c), ignored=-1, label_smoothing=0.1, weight=_weight(c) if c % 2 else None
        ),
        "probabilities": lambda n, c: _probabilities((n, c), epsilon=0.5),
        "weighted_probabilities": lambda n, c: _probabilities(
            (n, c), weight=_weight(c), label_smoothing=0.2
        ),
        "planar_labels": lambda n, c: _labels(_planes(n, c), torch.uint8, ignored=255),
        "planar_smoothed": lambda n, c: _labels(
            _planes(n, c), label_smoothing=0.1, weight=_weight(c)
        ),
        "planar_probabilities": lambda n, c: _probabilities(_planes(n, c)),
    },
    keeps_rows=True,
    edge_cases=edge_cases,
    extremes=extremes,
    bad_inputs=bad_inputs,
    scale=scale,
    spare_bytes=lambda call: 16 * call["input"].numel() // call["input"].shape[1],
    index_limits={"target": lambda call: call["input"].shape[1]},
)
