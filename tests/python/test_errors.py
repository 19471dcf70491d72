"""Bad input gets the promised error, from every way in."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from harness import calls, processes, scripting
from harness.refusals import bad_inputs, out_of_range
from table import OPERATORS

import lossops

BAD = [pytest.param(op, bad, id=f"{op}-{bad.what}") for op in OPERATORS for bad in bad_inputs(op)]
indexed = pytest.mark.operators(that=lambda op: op.index_limits)

DEVICE_ASSERTION = """
import sys, torch, lossops
from table import BY_NAME
op, form, width, name, value = BY_NAME[sys.argv[1]], *sys.argv[2:]
call = op.example("cuda", 6, int(width), form)
call[name] = call[name].long()
call[name].view(-1)[-1] = int(value)
op(**call)
torch.cuda.synchronize()
"""


def refusal(function, call, error):
    with pytest.raises(error) as caught:
        function(**call)
    return str(caught.value).splitlines()[0]


@pytest.mark.parametrize("op, bad", BAD)
def test_bad_input_is_refused_in_the_same_words_as_on_meta(op, bad, device):
    call = calls.move(op.example() | bad.changes, device)
    message = refusal(op, call, bad.error)
    assert message.startswith(f"lossops::{op}: ")
    assert re.search(bad.word, message.removeprefix(f"lossops::{op}: ")), message
    assert refusal(op, calls.transform(call, lambda x: x.to("meta")), bad.error) == message


@pytest.mark.parametrize("op, bad", BAD)
def test_bad_input_is_refused_in_torchscript_and_on_the_slow_path(op, bad):
    call = op.example() | bad.changes
    with pytest.raises(RuntimeError, match=f"lossops::{op}: "):
        scripting.scripted(op, call)(*calls.tensors(call).values())
    function, tensors = calls.positional(op, call)
    with pytest.raises(bad.error, match=f"lossops::{op}: "):
        torch.vmap(function)(*(tensor.unsqueeze(0) for tensor in tensors))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("layout", [torch.strided, torch.jagged], ids=str)
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_nested_tensor_is_refused(op, device, layout, requires_grad):
    call, name = op.example(device), op.predictions[0]
    call[name] = torch.nested.nested_tensor(
        list(call[name]), layout=layout, requires_grad=requires_grad
    )
    assert refusal(op, call, TypeError).startswith(
        f"lossops::{op}: expected {name} to be a dense tensor"
    )


def test_class_weights_in_the_place_of_epsilon_are_named():
    logits, labels, weights = torch.ones(2, 3), torch.arange(2), torch.ones(3)
    for mistaken in (
        lossops.PolyLoss,
        lossops.PolyFocalLoss,
        partial(lossops.poly_loss, logits, labels),
    ):
        with pytest.raises(TypeError, match=r"expected epsilon .*CrossEntropyLoss.* weight="):
            mistaken(weights)
    assert lossops.PolyLoss(torch.tensor(2.0)).epsilon == 2


@pytest.mark.cuda
@pytest.mark.operators(that=lambda op: len(calls.tensors(op.example())) > 1)
def test_inputs_on_different_devices_are_refused(op):
    for form in op.forms:
        call = op.example("cuda", form=form)
        for name in calls.tensors(call):
            message = refusal(op, calls.transform(call, torch.Tensor.cpu, [name]), RuntimeError)
            assert re.match(f"lossops::{op}: .*cpu", message)


@indexed
@pytest.mark.parametrize("width", [3, 100, 40_000])
def test_an_index_out_of_range_is_an_index_error_on_the_cpu(op, width):
    for call, value in out_of_range(op, width):
        for reduction in calls.REDUCTIONS:
            message = refusal(op, op.reduced(call, reduction), IndexError)
            assert message.startswith(f"lossops::{op}: ") and str(value) in message


@indexed
def test_an_index_out_of_range_is_refused_on_the_slow_path(op):
    for call, _ in out_of_range(op, 3):
        function, tensors = calls.positional(op, call, op.predictions)
        with pytest.raises((IndexError, RuntimeError), match=r"out of (range|bounds)|in \[0, "):
            torch.func.jvp(function, tensors, tensors)


@indexed
@pytest.mark.cuda
def test_an_index_out_of_range_is_a_device_assertion_with_the_value(op):
    # An assertion ends the CUDA context, so each takes a process.
    forms = [form for form in op.forms if any(out_of_range(op, 3, [form]))]
    jobs = [
        (op, form, width, name, value)
        for name in op.index_limits
        for form, width, value in [
            (forms[0], 3, -4),
            (forms[0], 40_000, 2**32),
            (forms[-1], 300, 300),
        ]
    ]
    with ThreadPoolExecutor() as pool:
        runs = pool.map(
            lambda job: processes.python("-c", DEVICE_ASSERTION, *job, check=False), jobs
        )
    for job, run in zip(jobs, runs, strict=True):
        assert "device-side assert" in run.stdout, run.stdout
        assert re.search(rf"lossops::{op}: .*(?<![\d:]){job[-1]}\b", run.stdout), run.stdout
