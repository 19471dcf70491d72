"""torch.compile, and what it needs of an operator."""

from functools import partial

import pytest
import torch
from harness import calls, layouts
from harness.accuracy import check
from harness.memory import gradient_bytes, usage
from table import OPERATORS
from torch._dynamo.testing import CompileCounterWithBackend

import lossops


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()
    # A cached graph would hide a change in the library's autograd or meta kernels.
    with torch._functorch.config.patch(enable_autograd_cache=False):
        yield


def compiled(op, **options):
    overload = op.overload
    return torch.compile(lambda **call: overload(**call), fullgraph=True, **options)


def test_opcheck_passes(op, device):
    first, *_, last = [*op.forms] * 2
    plain = op.example(device, form=first)
    wide = calls.cast(op.example(device, 12, 300, last), torch.bfloat16)
    for call in (plain, op.reduced(calls.place(wide, layouts.channels_last), "none")):
        call = calls.leaves(call, op.predictions if op.differentiable else ())
        report = torch.library.opcheck(op.overload, (), call)
        assert set(report.values()) == {"SUCCESS"}


@pytest.mark.glue
def test_one_dynamic_graph_serves_every_batch_size(op, device):
    counter = CompileCounterWithBackend("inductor")
    function = compiled(op, backend=counter, dynamic=True)
    for rows in (26, 43, 3000):
        check(op, op.example(device, rows, 11), function=function)
    assert counter.frame_count == 1


def test_every_form_can_be_traced_forward_and_backward(op, device):
    for form in op.forms:
        torch.compiler.reset()
        call = calls.cast(op.example(device, 12, 200, form), torch.bfloat16, op.predictions)
        check(op, call, function=compiled(op, backend="aot_eager"))


@pytest.mark.operators(that=lambda op: op.rare_gradients)
def test_a_gradient_for_a_target_can_be_compiled(op, device):
    examples = (op.example(device, form=form) for form in op.forms)
    call = max(examples, key=lambda call: len(op.with_gradients(call)))
    check(op, call, op.with_gradients(call), compiled(op, backend="aot_eager"))


@pytest.mark.glue
@pytest.mark.operators(that=lambda op: op.takes_hint)
def test_a_compiled_call_ignores_the_hint(op, device):
    function = compiled(op, backend="aot_eager")
    call = calls.leaves(op.example(device, 600, 200), op.predictions)
    check(op, call, function=function, hints=True)
    hinted = partial(function, **call, expected_grad=1.0)
    hinted()
    assert usage(hinted, device).peak < gradient_bytes(op, call)


@pytest.mark.cuda
def test_reduce_overhead_replays_with_new_inputs(op):
    function = compiled(op, mode="reduce-overhead")
    skips = torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        check(op, op.example("cuda", 26, 11), function=function)
    assert torch._dynamo.utils.counters["inductor"]["cudagraph_skips"] == skips


@pytest.mark.glue
@pytest.mark.parametrize(
    "op, hint",
    [
        (op, hint)
        for op in OPERATORS
        if op.differentiable
        for hint in ([None, 1.0, 3.0] if op.takes_hint else [None])
    ],
    ids=str,
)
def test_compiled_autograd_gives_the_gradients_of_eager(op, device, hint):
    options = {"expected_grad": hint} if op.takes_hint else {}
    counter = CompileCounterWithBackend("aot_eager")
    for _ in range(2):
        call = calls.leaves(op.example(device), op.predictions)
        _, expected = calls.step(op, call, op.predictions)
        with torch._dynamo.compiled_autograd._enable(
            torch.compile(backend=counter, fullgraph=True)
        ):
            calls.total(op(**call, **options)).backward()
        torch.testing.assert_close({name: call[name].grad for name in expected}, expected)
    assert counter.frame_count == 1


@pytest.mark.parametrize("hint", [lambda y: 1 / y.shape[0], lambda y: 1 / (y >= 0).sum()])
def test_a_hint_that_depends_on_the_batch_does_not_stop_export(hint):
    class Model(torch.nn.Module):
        def forward(self, x, y):
            return lossops.poly_loss(x, y, expected_grad=hint(y))

    x, y, batch = torch.randn(5, 3), torch.arange(5) % 3, {0: torch.export.Dim("batch")}
    program = torch.export.export(Model(), (x[:2], y[:2]), dynamic_shapes=(batch, batch))
    torch.testing.assert_close(program.module()(x, y), lossops.poly_loss(x, y))
