import math

import torch
from harness import calls

from table._maps import bad_normalizers, divisor, normalizers
from table._row import Bad, Operator, reduce
from table.poly_loss import log_softmax


def _over_classes(term, input, teacher, temperature=1.0, beta=0.0, mask=None, **options):
    """Reduces `term(a, log a, log b)` over the classes of each KL(a || b)."""
    counts = input.new_ones(input.shape[:-1], dtype=torch.bool) if mask is None else mask != 0
    log_p, log_q = (
        log_softmax(torch.where(counts.unsqueeze(-1), x, 0) / temperature)
        for x in (input, teacher.detach())
    )

    def kl(log_a, log_b):
        is_zero = log_a.exp() == 0
        return term(log_a.exp(), log_a.masked_fill(is_zero, 0), log_b.masked_fill(is_zero, 0)).sum(
            -1
        )

    if beta in (0, 1):
        terms = kl(log_p, log_q) if beta else kl(log_q, log_p)
    else:
        log_m = (beta * log_q.exp() + (1 - beta) * log_p.exp()).clamp(min=1e-300).log()
        terms = beta * kl(log_q, log_m) + (1 - beta) * kl(log_p, log_m)
    count = divisor(counts.sum(), options.get("normalizer"))
    return reduce(terms.masked_fill(~counts, 0), options.get("reduction", "mean"), count)


def reference(**call):
    return _over_classes(lambda a, log_a, log_b: a * (log_a - log_b), **call)


def scale(**call):
    """A divergence is the difference of a cross-entropy and an entropy."""
    return _over_classes(lambda a, log_a, log_b: -a * (log_a + log_b), **call)


def pair(rows, classes, mask=None, **options):
    shape = (rows,) if isinstance(rows, int) else rows
    call = {name: 2 * torch.randn(*shape, classes) for name in ("input", "teacher")}
    if mask is not None:
        call["mask"] = (torch.arange(math.prod(shape)) % 3 != 1).view(shape).to(mask)
    return call | options


def edge_cases():
    for beta in (0.0, 0.5):
        for rows in [(), (0,), (2, 0), (2, 3), (2, 1, 3)]:
            yield pair(rows, 4, beta=beta)
        yield pair(3, 1, beta=beta)
        yield pair(4, 3, beta=beta) | {"mask": torch.zeros(4)}
        yield pair(4, 200, beta=beta) | {"mask": torch.tensor([0.5, 0.0, -3.0, 255.0])}
    for normalizer in normalizers():
        yield pair(7, 3, torch.bool, beta=1.0, normalizer=normalizer)


def extremes(multiprocessors):
    """Several blocks share each of these rows."""
    for beta in (0.0, 0.3):
        yield calls.cast(pair(4, 300_003, torch.bool, beta=beta), torch.bfloat16)


def bad_inputs():
    for name, wrong in [("temperature", (0.0, math.inf)), ("beta", (-0.1, 1.1, math.nan))]:
        yield from (Bad(f"{name} {value}", ValueError, name, {name: value}) for value in wrong)
    yield Bad("0-d input", RuntimeError, "input", {"input": torch.tensor(1.0)})
    yield Bad("another vocabulary", RuntimeError, "teacher", {"teacher": torch.ones(6, 4)})
    yield Bad("integer teacher", TypeError, "teacher", {"teacher": torch.ones(6, 5).long()})
    yield Bad("mask of classes", RuntimeError, "mask", {"mask": torch.ones(6, 5)})
    yield from bad_normalizers()


ROW = Operator(
    name="distillation_loss",
    reference=reference,
    predictions=("input",),
    forms={
        "forward": pair,
        "reverse": lambda n, c: pair(n, c, torch.int64, beta=1.0, temperature=2.0),
        "mixed": lambda n, c: pair(n, c, torch.bool if c % 2 else None, beta=0.3, temperature=0.8),
    },
    edge_cases=edge_cases,
    extremes=extremes,
    bad_inputs=bad_inputs,
    scale=scale,
    cancelled_scale=1.0,
    spare_bytes=lambda call: 33 * call["input"].shape[:-1].numel(),
)
