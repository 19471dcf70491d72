import math

import torch
from harness import calls

from table import _head, poly_loss
from table._row import Bad, Operator


def of_logits(logits, target, ignore_index):
    """The logits are [rows, classes]."""
    counts = target.long().flatten() != ignore_index
    labels = (target.long().flatten() * counts).unsqueeze(1)
    log_p = poly_loss.log_softmax(logits)
    outputs = (
        log_p.gather(1, labels).squeeze(1),
        -(log_p.exp() * torch.where(log_p.isneginf(), 0, log_p)).sum(1),
        logits.logsumexp(1) + torch.where(logits.isposinf().any(1), torch.nan, 0),
        (logits <= logits.gather(1, labels)).all(1) & log_p.isfinite().any(1),
    )
    return tuple(x.masked_fill(~counts, 0).view(target.shape) for x in outputs)


def _logits(input, target, ignore_index=-100, **options):
    rows = torch.where((target.long() != ignore_index).unsqueeze(-1), input, 0)
    return _head.logits_of(rows.reshape(target.numel(), input.shape[-1]), **options)


def reference(input, target, ignore_index=-100, **options):
    return of_logits(_logits(input, target, ignore_index, **options), target, ignore_index)


def scale(**call):
    """A logsumexp near 0 is a difference, and a soft cap rounds each logit."""
    top = _logits(**call).amax(1).view(call["target"].shape).nan_to_num(0, 0, 0).abs()
    log_prob, entropy, logsumexp, is_top1 = reference(**call)
    rounding = top / 10 if call.get("softcap") else 0
    sizes = [log_prob.abs() + rounding, entropy + rounding, logsumexp.abs() + top]
    return [*sizes, torch.zeros_like(is_top1)]


def labelled(rows, classes, ignored=None, labels=torch.int64, **options):
    call = _head.head(rows, classes, ignored=ignored, labels=labels, **options)
    del call["linear_weight"]
    return call | {"input": 2 * torch.randn(*call["target"].shape, classes)}


def edge_cases():
    for rows in [(), (0,), (2, 0), (2, 3), (2, 1, 3)]:
        yield labelled(rows, 4)
    yield labelled(3, 1)
    yield labelled(7, 3, ignored=255, labels=torch.uint8)
    yield labelled((2, 4), 200, ignored=1, softcap=1.5, temperature=0.3)


def extremes(multiprocessors):
    """Several blocks share each of these rows."""
    yield labelled(3, 350_003, ignored=-100)
    yield calls.cast(labelled(4, 300_000, softcap=5.0), torch.bfloat16)


def bad_inputs():
    for name in ("temperature", "softcap"):
        for value in (0.0, -1.0, math.inf, math.nan):
            yield Bad(f"{name} {value}", ValueError, name, {name: value})
    yield Bad("0-d input", RuntimeError, "input", {"input": torch.tensor(1.0)})
    yield Bad("floating labels", TypeError, "target", {"target": torch.ones(6)})
    for shape in [(5,), (6, 1)]:
        yield Bad(f"labels {shape}", RuntimeError, "target", {"target": torch.zeros(shape).long()})


ROW = Operator(
    name="log_probs",
    reference=reference,
    predictions=("input",),
    forms={
        "plain": labelled,
        "every_option": lambda rows, classes: labelled(
            rows, classes, ignored=-1, labels=torch.int32, temperature=0.7, softcap=6.0
        ),
    },
    edge_cases=edge_cases,
    extremes=extremes,
    bad_inputs=bad_inputs,
    scale=scale,
    is_loss=False,
    spare_bytes=lambda call: 96 * call["target"].numel(),
    index_limits={"target": lambda call: call["input"].shape[-1]},
)
