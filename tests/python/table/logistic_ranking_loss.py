import torch
import torch.nn.functional as F

from table._maps import UNDERFLOW
from table._row import Bad, Operator, reduce, signs
from table._signs import as_signs, bad_signs, mostly_signs, typed_signs


def _lead(input1, input2, target):
    return (input1 - input2) * (1 if target is None else as_signs(target))


def reference(input1, input2, target=None, margin=None, reduction="mean"):
    lead = _lead(input1, input2, target) - (0 if margin is None else margin.double())
    return reduce(-F.logsigmoid(lead), reduction)


def scale(input1, input2, target=None, margin=None, reduction="mean"):
    """The lead is a difference, and a term passes its error on."""
    terms = reference(input1, input2, target, margin, "none")
    subtracted = _lead(input1, input2, target).abs() + (0 if margin is None else margin.abs())
    passed_on = (-torch.expm1(-terms) * subtracted).nan_to_num(posinf=0)
    return reduce(terms + passed_on, reduction) + UNDERFLOW


def _call(first, second, **rest):
    return {"input1": 2 * torch.randn(first), "input2": 2 * torch.randn(second)} | rest


def edge_cases():
    for shape in [(), (0,), (2, 3, 4), (2, 1, 2, 1, 2, 1, 1, 2, 3)]:
        yield _call(shape, shape)
    yield _call((7,), (7,), margin=torch.tensor(0.5))
    yield _call((7,), (), target=torch.ones(7, dtype=torch.uint8), margin=torch.arange(7))
    yield _call((3, 40), (3, 40), target=signs(3, 40) > 0)
    yield _call((3, 1), (1, 40), target=signs(3, 40) > 0)
    yield _call((1, 1), (1,), target=signs(3, 4))
    yield _call((3, 1, 4), (2, 4), target=signs(3, 2, 1), margin=torch.rand(4))


def bad_inputs():
    yield from bad_signs(takes_bool=True)
    yield Bad("inputs that do not broadcast", RuntimeError, "input2", {"input2": torch.ones(2, 5)})
    yield Bad("margin that does not broadcast", RuntimeError, "margin", {"margin": torch.ones(4)})
    yield Bad("bool margin", TypeError, "margin", {"margin": torch.ones(5, dtype=torch.bool)})


ROW = Operator(
    name="logistic_ranking_loss",
    reference=reference,
    predictions=("input1", "input2"),
    rare_gradients=("target", "margin"),
    forms={
        "first_wins": lambda n, d: _call((n, d), (n, d)),
        "target_and_margin": lambda n, d: _call(
            (n, d), (n, d), target=mostly_signs(n, d), margin=torch.rand(n, d)
        ),
        "typed_signs": lambda n, d: _call((n, d), (n, d), target=typed_signs(n, d)),
        "all_pairs": lambda n, d: _call((n, 1), (1, d)),
    },
    edge_cases=edge_cases,
    bad_inputs=bad_inputs,
    scale=scale,
    gradients_cancel=True,
    spare_bytes=lambda call: 16 * (len(call["input1"]) + call["input2"].shape[1]),
)
