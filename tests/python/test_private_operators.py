"""Anyone can call the forward and backward helpers, so they must not trust their arguments."""

import pytest
import torch
from harness import calls, layouts
from harness.accuracy import assert_same_bits
from harness.refusals import bad_inputs, out_of_range

pytestmark = pytest.mark.operators(that=lambda op: op.differentiable)
REFUSED = (RuntimeError, TypeError, ValueError, IndexError)


def helper(op, which):
    return getattr(torch.ops.lossops, f"_{op}_{which}").default


def complete(op, call):
    return [call.get(name, argument.default_value) for name, argument in op.arguments.items()]


class Backward:
    """A valid call of the backward helper, to be made with one thing changed."""

    def __init__(self, op, call):
        self.op, self.call = op, call
        count = len(op.overload._schema.returns)
        self.wanted = sum(1 << list(op.arguments).index(name) for name in op.predictions)
        results = helper(op, "forward")(*complete(op, call), wanted=self.wanted)
        self.grads, self.saved = calls.random_upstream(results[:count]), results[count:]

    def __call__(self, **changes):
        valid = {"grads": self.grads, "saved": self.saved, "wanted": self.wanted, "call": self.call}
        *first, call = (valid | changes).values()
        return helper(self.op, "backward")(*first, *complete(self.op, call))

    def replacing(self, change):
        """Yields the changes that apply `change` to one upstream gradient or saved tensor."""
        for key in ("grads", "saved"):
            tensors = getattr(self, key)
            for index, tensor in enumerate(tensors):
                if tensor.numel() and tensor.dtype != torch.bool:
                    yield {key: [*tensors[:index], change(tensor), *tensors[index + 1 :]]}


def backwards(op, device):
    for form in op.forms:
        for width, reduction in [(5, "mean"), (300, "none"), (300, "mean")]:
            yield Backward(op, op.reduced(op.example(device, 6, width, form), reduction))


def test_the_helpers_give_the_gradients_of_the_operator(op, device):
    for backward in backwards(op, device):
        _, gradients = calls.step(op, backward.call, op.predictions, backward.grads)
        assert_same_bits(backward(), list(gradients.values()))


def test_the_helpers_refuse_what_the_operator_refuses(op, device):
    backward = Backward(op, op.example(device))
    for bad in bad_inputs(op):
        call = backward.call | calls.move(bad.changes, device)
        with pytest.raises(bad.error, match=f"lossops::{op}: "):
            helper(op, "forward")(*complete(op, call))
        with pytest.raises(bad.error, match=f"lossops::{op}: "):
            backward(call=call)


def test_backward_refuses_the_wrong_number_of_tensors(op, device):
    for backward in backwards(op, device):
        changes = [{"grads": []}, {"grads": backward.grads * 2}]
        changes += [{"saved": backward.saved + backward.grads}]
        for change in changes:
            with pytest.raises(REFUSED, match="lossops::"):
                backward(**change)


@pytest.mark.parametrize(
    "change",
    [lambda x: x.flatten()[1:], lambda x: x.to(torch.bool), layouts.freed, layouts.shrunk],
    ids=["too short", "too narrow a type", "freed", "shrunk"],
)
def test_backward_refuses_a_tensor_that_is_too_small(op, device, change):
    for backward in backwards(op, device):
        for changes in backward.replacing(change):
            with pytest.raises(REFUSED, match="lossops::"):
                backward(**changes)


@pytest.mark.cuda
def test_backward_refuses_a_tensor_on_another_device(op):
    for backward in backwards(op, "cuda"):
        for changes in backward.replacing(torch.Tensor.cpu):
            with pytest.raises(RuntimeError, match="lossops::"):
                backward(**changes)


def assert_refused_or_unchanged(backward, changes):
    try:
        gradients = backward(**changes)
    except REFUSED as error:
        assert "lossops::" in str(error)
    else:
        torch.testing.assert_close(gradients, backward())


def test_backward_refuses_or_recomputes_what_was_not_saved(op, device):
    for backward in backwards(op, device):
        for count in range(len(backward.saved)):
            assert_refused_or_unchanged(backward, {"saved": backward.saved[:count]})


@pytest.mark.parametrize("layout", [layouts.every_other, layouts.offset])
def test_backward_refuses_or_honours_strides_and_offsets(op, device, layout):
    for backward in backwards(op, device):
        for changes in backward.replacing(lambda x: layouts.place(x, layout)):
            assert_refused_or_unchanged(backward, changes)


def test_backward_refuses_a_gradient_that_it_cannot_compute(op, device):
    backward = Backward(op, op.example(device))
    for bit in [*range(len(op.arguments) + 1), 40]:
        if not backward.wanted >> bit & 1:
            with pytest.raises(REFUSED, match="lossops::"):
                backward(wanted=backward.wanted | 1 << bit)


def test_backward_survives_any_saved_values(op, device):
    for backward in backwards(op, device):
        shapes = [backward.call[name].shape for name in op.predictions]
        for byte in (0x7F, 0xFF):
            saved = [x.clone() for x in backward.saved]
            for tensor in saved:
                tensor.untyped_storage().fill_(byte)
            assert [gradient.cpu().shape for gradient in backward(saved=saved)] == shapes


# The backward of linear_cross_entropy reads no labels here.
@pytest.mark.operators(that=lambda op: op.index_limits and op.name != "linear_cross_entropy")
@pytest.mark.parametrize("width", [5, 300])
def test_backward_checks_indices_that_forward_never_saw(op, width):
    for call, _ in out_of_range(op, width):
        valid = calls.transform(call, torch.zeros_like, op.index_limits)
        with pytest.raises(IndexError):
            Backward(op, valid)(call=call)


def test_forward_saves_no_stats_that_the_wanted_gradients_do_not_need():
    forward = torch.ops.lossops._poly_loss_forward
    logits, probabilities = torch.randn(4, 300), torch.rand(4, 300)
    sizes = [forward(logits, probabilities, wanted=wanted)[-1].numel() for wanted in (1, 2)]
    assert sizes == [16, 0]
