"""What the segmentation operators have in common."""

import torch
from harness import calls

from table import poly_loss
from table._row import Bad

#: Above this many classes the operators take the slow path.
MOST_CLASSES = 1024


def sums(input, target, weight=None, ignore_index=-100, **_):
    labels = target.long().reshape(len(input), 1, input.shape[2:].numel())
    counts = labels != ignore_index
    logits = torch.where(counts, input.flatten(2), 0)
    log_p = poly_loss.log_softmax(logits.movedim(1, 2).flatten(0, 1))
    log_p = log_p.view(logits.movedim(1, 2).shape).movedim(2, 1)
    p = log_p.exp() * counts
    is_label = (torch.arange(input.shape[1], device=input.device)[:, None] == labels) & counts
    weights = counts * (1 if weight is None else weight[labels * counts])
    nll = torch.where(weights != 0, -log_p.gather(1, labels * counts), 0)
    divisor = torch.where(weights.sum() == 0, 1, weights.sum())
    cross_entropy = (weights * nll).sum() / divisor
    return torch.where(is_label, p, 0).sum(2), p.sum(2), is_label.sum(2), cross_entropy


def images(shape, labels=torch.int64, ignored=None, channel=False, weighted=False, **options):
    count, classes, *positions = shape
    limit = 100 if labels in (torch.uint8, torch.int8, torch.bfloat16) else classes
    target = torch.randint(min(classes, limit), (count, *[1] * channel, *positions))
    if ignored is not None:
        target.view(-1)[1::3] = options["ignore_index"] = ignored
    call = {"input": 2 * torch.randn(shape), "target": target.to(labels)}
    return call | ({"weight": torch.rand(classes) + 0.25} if weighted else {}) | options


def _shape(rows, width):
    """About `rows` positions in all."""
    return 2, min(max(width, 2), MOST_CLASSES), 2, max(rows // 4, 1)


def plain(rows, width):
    return images(_shape(rows, width))


def every_option(**options):
    shared = {"labels": torch.int16, "ignored": -1, "channel": True, "weighted": True}
    return lambda rows, width: images(_shape(rows, width), **shared, **options)


def edge_cases():
    for shape in [(0, 3, 4), (2, 3, 0), (1, 2, 1), (3, 4, 5), (2, 3, 2, 1, 3)]:
        yield images(shape)
    yield images((2, 3, 2, 3), torch.uint8, ignored=255, channel=True)
    yield images((2, 3, 4), ignored=1, weight=torch.tensor([0.0, 1.0, 2.0]))
    yield images((2, 3, 4)) | {"target": torch.full((2, 4), -100)}


def extremes(multiprocessors):
    """Several tiles for each block, the most classes, and offsets that must be corrected."""
    for shape in [(1, 3, 8 * multiprocessors * 1024 + 5), (2, MOST_CLASSES, 40), (1, 600, 128)]:
        for call in (images(shape, ignored=-100), images(shape, torch.float32, channel=True)):
            yield calls.cast(call, torch.float16, ["input"])
            yield call | {"input": call["input"].mT.contiguous().mT}
    for shape in [(3, 400, 7), (2, 5, 30)]:
        yield from (calls.cast(images(shape), dtype) for dtype in calls.FLOATS)
    call = images((2, 40, 300), torch.float16)
    yield call | {"input": 10 * call["input"]}


def bad_inputs():
    yield Bad("no positions", RuntimeError, "input", {"input": torch.ones(2, 5)})
    yield Bad("one channel", RuntimeError, "2 classes.*sigmoid", {"input": torch.ones(2, 1, 2, 1)})
    yield Bad("one-hot target", RuntimeError, "argmax", {"target": torch.ones(2, 5, 2, 1)})
    for shape in [(2, 2), (1, 2, 1), (2, 1, 1, 2, 1)]:
        yield Bad(f"labels {shape}", RuntimeError, "target", {"target": torch.zeros(shape).long()})
    yield Bad("bool labels", TypeError, "target", {"target": torch.zeros(2, 2, 1).bool()})
    yield Bad("short weight", RuntimeError, "weight", {"weight": torch.ones(4)})
    yield Bad("integer weight", TypeError, "weight", {"weight": torch.ones(5).long()})


FIELDS = {
    "predictions": ("input",),
    "extremes": extremes,
    "cancelled_scale": 1.0,
    "spare_bytes": lambda call: 6 * 10**6,
    "index_limits": {"target": lambda call: call["input"].shape[1]},
}
