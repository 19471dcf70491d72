import torch

from table._row import Bad, Operator, near_zero, reduce, signs
from table._signs import bad_signs, byte_an_element, mostly_signs, typed_signs


def reference(input1, input2, target, margin=0.0, reduction="mean"):
    return reduce((margin - target.double() * (input1 - input2)).relu(), reduction)


def scale(input1, input2, target, margin=0.0, reduction="mean"):
    terms = (target * (input1 - input2)).abs() + abs(margin)
    return reduce(terms.nan_to_num(posinf=0), reduction)


def kinks(input1, input2, target, margin=0.0, reduction="mean"):
    gap = margin - target * (input1 - input2)
    return near_zero(gap, scale(input1, input2, target, margin, "none")) & (gap != 0)


def _call(first, second, target, **options):
    return {"input1": torch.randn(first), "input2": torch.randn(second), "target": target} | options


def sums_along_rows():
    """A broadcast gradient summed in packs: from the derivatives, and from an earlier sum."""
    yield _call((3, 9), (3, 1), signs(3, 9))
    yield _call((6, 2, 5), (1, 2, 1), signs(6, 2, 5))


def edge_cases():
    yield from sums_along_rows()
    for shape in [(), (1,), (0,), (3, 0, 2), (2, 3, 4), (2, 1, 2, 1, 2, 1, 1, 2, 3)]:
        yield _call(shape, shape, signs(*shape), margin=0.5)
    yield _call((7,), (7,), signs(7), margin=-0.5)
    yield _call((7,), (7,), torch.ones(7, dtype=torch.uint8))
    yield _call((1, 1), (1, 1), signs(3, 4), margin=0.5)
    yield _call((3, 1, 4), (1, 2, 4), signs(3, 2, 1), margin=0.5)
    yield _call((1, 3), (0, 3), signs(1, 1))


def bad_inputs():
    yield from bad_signs()
    shapes = r"\[6, 5\].*\[6, 5\].*\[5\]"
    yield Bad("target with fewer dimensions", RuntimeError, shapes, {"target": signs(5)})
    yield Bad("inputs that do not broadcast", RuntimeError, "input2", {"input2": torch.ones(2, 5)})


ROW = Operator(
    name="margin_ranking_loss",
    reference=reference,
    predictions=("input1", "input2"),
    rare_gradients=("target",),
    forms={
        "signs": lambda n, d: _call((n, d), (n, d), signs(n, d)),
        "any_target": lambda n, d: _call((n, d), (n, d), mostly_signs(n, d), margin=0.3),
        "typed_signs": lambda n, d: _call((n, d), (n, d), typed_signs(n, d), margin=0.3),
        "sign_a_row": lambda n, d: _call((n, d), (n, d), signs(n, 1), margin=0.3),
        "all_pairs": lambda n, d: _call((n, 1), (1, d), torch.ones(1, 1), margin=2.3),
    },
    edge_cases=edge_cases,
    extremes=lambda multiprocessors: sums_along_rows(),
    bad_inputs=bad_inputs,
    scale=scale,
    kinks=kinks,
    gradients_cancel=True,
    spare_bytes=byte_an_element,
)
