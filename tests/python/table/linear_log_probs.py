import torch
from harness import calls

from table import _head, log_probs
from table._row import Bad, Operator


def of_products(products, target, ignore_index=-100, **call):
    return log_probs.of_logits(_head.logits_of(products, **call), target, ignore_index)


def _is_a_near_tie(rounding, target, **call):
    logits = _head.logits_of(_head.products_of(target=target, **call), **call)
    labels = target.long().reshape(-1, 1) % logits.shape[1]
    margins = logits.scatter(1, labels, -torch.inf).amax(1) - logits.gather(1, labels).squeeze(1)
    return (margins.abs().view(target.shape) <= 1e-5 * rounding) & (
        target.long() != call.get("ignore_index", -100)
    )


def scale(**call):
    """Each logit brings its own rounding, and a logsumexp near 0 is a difference."""
    rounding = _head.logit_sizes(**call) / 10
    sizes = [x.abs() + rounding for x in calls.floating(ROW.reference(**call))]
    return [*sizes, _is_a_near_tie(rounding, **call)]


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
