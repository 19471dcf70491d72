import torch

from table import _head, poly_loss
from table._row import Bad, Operator


def of_products(products, target, ignore_index=-100, **call):
    logits = _head.logits_of(products, **call)
    counts = target.long().flatten() != ignore_index
    labels = (target.long().flatten() * counts).unsqueeze(1)
    log_p = poly_loss.log_softmax(logits)
    outputs = (
        log_p.gather(1, labels).squeeze(1),
        -(log_p.exp() * torch.where(log_p.isneginf(), 0, log_p)).sum(1),
        logits.logsumexp(1) + torch.where(logits.isposinf().any(1), torch.nan, 0),
        ~(logits > logits.gather(1, labels)).any(1),
    )
    return tuple(x.masked_fill(~counts, 0).view(target.shape) for x in outputs)


def scale(**call):
    """Each logit brings its own rounding, and a logsumexp near 0 is a difference."""
    rounding = _head.logit_sizes(**call) / 10
    return [x.abs() + rounding if x.is_floating_point() else x for x in ROW.reference(**call)]


def bad_inputs():
    yield from _head.bad_inputs()
    yield Bad("temperature 0", ValueError, "temperature", {"temperature": 0.0})


ROW = Operator(
    name="linear_log_probs",
    forms={
        "plain": _head.form(8),
        "every_option": _head.form(
            7, chunks=2, bias=True, ignored=-100, temperature=0.7, logit_scale=0.8, softcap=6.0
        ),
    },
    edge_cases=_head.edge_cases,
    extremes=_head.extremes,
    bad_inputs=bad_inputs,
    scale=scale,
    is_loss=False,
    **_head.head_fields(of_products),
)
