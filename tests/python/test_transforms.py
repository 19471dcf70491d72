"""torch.func's reverse mode runs the kernels, and still composes with every other transform."""

from functools import partial

import pytest
import torch
from harness import calls
from harness.accuracy import assert_same_bits, check
from harness.memory import gradient_bytes, usage
from table import BY_NAME
from torch.autograd import forward_ad
from torch.func import functionalize, grad, jacfwd, jacrev, jvp, vjp

import lossops

SLACK = 2 * 10**6
differentiable = pytest.mark.operators(that=lambda op: op.differentiable)


def of_first_prediction(function, op, call):
    """The square makes the upstream gradient depend on the input too."""
    return calls.positional(lambda **c: calls.total(function(**c)) ** 2, call, op.predictions[:1])


def along_a_direction(function):
    return lambda x: (function(x) * x.detach().cos()).sum()


def grad_of_grad(f, x):
    return grad(along_a_direction(grad(f)))(x)


def third_derivative(f, x):
    return grad_of_grad(along_a_direction(grad(f)), x)


def jacrev_alone(f, x):
    return jacrev(f)(x)


def jacrev_of_grad(f, x):
    return jacrev(grad(f))(x)


def jacrev_of_jacrev(f, x):
    return jacrev(jacrev(f))(x)


def grad_of_jacrev(f, x):
    return grad(along_a_direction(jacrev(f)))(x)


def jacfwd_of_grad(f, x):
    return jacfwd(grad(f))(x)


def grad_of_vmap(f, x):
    return grad(lambda y: torch.vmap(f)(torch.stack([y, y / 2])).sum())(x)


def functionalized_grad(f, x):
    return functionalize(grad(f))(x)


def pullback_later(f, x):
    value, pullback = vjp(f, x)
    with torch.no_grad():
        without_graph = pullback(value)
    return pullback(value), without_graph, grad(lambda v: pullback(v * v)[0].square().sum())(value)


def jvp_of_pullback(f, x):
    value, pullback = vjp(f, x)
    return jvp(pullback, (value,), (value + 1,))


def backward_through_grad(f, x):
    x = x.clone().requires_grad_()
    return [torch.autograd.grad(along_a_direction(t(f))(x), x) for t in (grad, jacrev)]


def backward_through_the_seeds_of_jacrev(f, x):
    seeds = torch.ones(2, dtype=x.dtype, device=x.device, requires_grad=True)
    return torch.autograd.grad(torch.vmap(vjp(f, x)[1])(seeds)[0].square().sum(), seeds)


def forward_mode_through_grad(f, x):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(grad(f)(forward_ad.make_dual(x, x.cos()))))


@differentiable
@pytest.mark.parametrize(
    "nesting",
    [
        grad_of_grad,
        third_derivative,
        jacrev_alone,
        jacrev_of_grad,
        jacrev_of_jacrev,
        grad_of_jacrev,
        jacfwd_of_grad,
        grad_of_vmap,
        functionalized_grad,
        pullback_later,
        jvp_of_pullback,
        backward_through_grad,
        backward_through_the_seeds_of_jacrev,
        forward_mode_through_grad,
    ],
)
def test_nested_transforms_give_what_they_give_of_the_reference(op, device, nesting):
    call = calls.cast(op.example(device, 4, 3), torch.float64)
    (ours, values), (theirs, _) = (of_first_prediction(f, op, call) for f in (op, op.reference))
    found = nesting(ours, *values)
    torch.testing.assert_close(found, nesting(theirs, *values))
    assert not (isinstance(found, torch.Tensor) and found.requires_grad)


@differentiable
def test_func_grad_has_the_bits_and_the_memory_of_plain_backward(op, device):
    call = op.example(device, 600, 2000)
    function, values = calls.positional(lambda **c: calls.total(op(**c)), call, op.predictions)
    transformed = partial(grad(function, tuple(range(len(values)))), *values)
    assert_same_bits(transformed(), tuple(calls.usual_step(op, call)[1].values()))
    plain = usage(partial(calls.usual_step, op, call), device).peak
    assert usage(transformed, device).peak <= plain + 1000


class TestSoftTargets:
    poly = BY_NAME["poly_loss"]
    forms = pytest.mark.parametrize(
        "form", [form for form in poly.forms if "probabilities" in form]
    )

    @forms
    @pytest.mark.parametrize("shape", [(300, 11), (24, 264), (3, 70_001), (5, 2**18 + 3)], ids=str)
    def test_their_gradient_matches_the_reference(self, device, form, shape):
        call = self.poly.example(device, *shape, form)
        for dtype, reduction in zip(calls.FLOATS, [*calls.REDUCTIONS, "mean"], strict=True):
            typed = calls.cast(call, dtype) | {"reduction": reduction}
            check(self.poly, typed, ["input", "target"], hints=True)

    @forms
    def test_their_gradient_takes_no_temporary(self, device, form):
        call = self.poly.example(device, 64, 49_152, form)
        peak = usage(partial(calls.step, self.poly, call, ["input", "target"]), device).peak
        assert peak <= 2 * gradient_bytes(self.poly, call) + SLACK

    def test_a_masked_class_and_a_confident_one_get_their_gradients(self, device):
        logits = torch.tensor([[-torch.inf, 0.0, 30.0], [-torch.inf] * 3], device=device)
        target = torch.tensor([[0.0, 0.0, 1.0], [0.0] * 3], device=device)
        call = {"input": logits, "target": target, "reduction": "sum"}
        # A masked class has no cross-entropy, but still the Poly term.
        expected = torch.tensor([[1, 31, 1.87152459e-13], [1, 1, 1]], device=device)
        found = calls.step(self.poly, call, ["target"])[1]["target"]
        torch.testing.assert_close(found, expected, rtol=1e-5, atol=0)


def test_the_kernel_and_the_composite_agree_on_a_masked_class(device):
    logits = torch.tensor([[1, -torch.inf, 0]], device=device)
    target = torch.tensor([[0.5, 0, 0.5]], device=device)
    for transform in (torch.func.grad, torch.func.jacrev):
        gradient = transform(lambda q: lossops.poly_loss(logits, q, epsilon=2.0))(target)
        assert gradient[0, 1].item() == 2.0
