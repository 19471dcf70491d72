import torch

from table._row import Operator, near_zero, reduce, signs
from table._signs import bad_signs, byte_an_element, mostly_signs, typed_signs


def reference(input, target, margin=1.0, reduction="mean"):
    target = target.double()
    both = torch.where(input < margin, margin, input)
    terms = torch.where(
        target == -1, (margin - input).relu(), torch.where(target == 1, input, both)
    )
    return reduce(terms, reduction)


def scale(input, target, margin=1.0, reduction="mean"):
    apart = input.abs() + abs(margin)
    terms = torch.where(target == -1, apart, reference(input, target, margin, "none").abs())
    return reduce(terms.nan_to_num(posinf=0), reduction)


def kinks(input, target, margin=1.0, reduction="mean"):
    return near_zero(margin - input, input.abs()) & (input != margin)


def _call(shape, target, **options):
    return {"input": torch.randn(shape), "target": target} | options


def edge_cases():
    for shape in [(), (1,), (0,), (2, 0), (2, 1, 2, 1, 2, 1, 1, 2, 3)]:
        yield _call(shape, signs(*shape))
    for shape in [(4,), (1, 1, 4), (3, 1), ()]:
        yield _call((2, 3, 4), signs(*shape), margin=0.5)
        yield _call(shape, signs(2, 3, 4), margin=-0.5)
    yield _call((4,), torch.tensor([0, 1, 2, 255], dtype=torch.uint8))


ROW = Operator(
    name="hinge_embedding_loss",
    reference=reference,
    predictions=("input",),
    forms={
        "signs": lambda n, d: _call((n, d), signs(n, d)),
        "any_target": lambda n, d: _call((n, d), mostly_signs(n, d), margin=0.3),
        "typed_signs": lambda n, d: _call((n, d), typed_signs(n, d), margin=0.3),
        "sign_a_column": lambda n, d: _call((n, d), signs(d)),
        "shared_input": lambda n, d: _call((n, 1), signs(n, d).clamp(min=0), margin=0.3),
    },
    edge_cases=edge_cases,
    bad_inputs=bad_signs,
    scale=scale,
    kinks=kinks,
    spare_bytes=byte_an_element,
)
