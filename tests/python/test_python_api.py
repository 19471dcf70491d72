"""The package's functions and modules are the operators, argument for argument."""

import inspect
import pickle
from functools import partial

import pytest
from harness import calls
from harness.accuracy import assert_same_bits
from harness.memory import gradient_bytes, usage

import lossops
from lossops import torchscript


def module_class(op):
    (name,) = (name for name in lossops.__all__ if name.lower() == op.name.replace("_", ""))
    return getattr(lossops, name)


def test_a_function_has_the_names_and_defaults_of_the_schema(op):
    parameters = inspect.signature(getattr(lossops, op.name)).parameters.values()
    assert [(parameter.name, parameter.default) for parameter in parameters] == [
        (name, argument.default_value if argument.has_default_value() else inspect.Parameter.empty)
        for name, argument in op.arguments.items()
    ]


def test_a_function_passes_on_every_option_scripted_or_not(op):
    function = getattr(lossops, op.name)
    for variant in (function, torchscript.script(function)):
        for call in op.samples():
            assert_same_bits(variant(**call), op(**call))


@pytest.mark.operators(that=lambda op: op.differentiable)
def test_a_module_passes_on_every_option_scripted_or_not(op, device):
    kind = module_class(op)
    options = inspect.signature(kind).parameters
    for form in op.forms:
        call = op.reduced(op.example(form=form), "sum")
        module = kind(**{key: value for key, value in call.items() if key in options}).to(device)
        call = calls.move(call, device)
        inputs = {key: value for key, value in call.items() if key not in options}
        for variant in (module, torchscript.script(module)):
            assert_same_bits(variant(**inputs), op(**call))


@pytest.mark.operators(that=lambda op: op.takes_hint)
@pytest.mark.parametrize("hint", [None, 1, 0.5])
def test_functions_and_modules_pass_on_the_hint_scripted_or_not(op, hint):
    """It changes no value, but shows in the memory that forward keeps."""
    call = calls.leaves(op.example("cpu", 60, 200), op.predictions)
    function, module = getattr(lossops, op.name), module_class(op)(expected_grad=hint)
    functions = [partial(f, expected_grad=hint) for f in (function, torchscript.script(function))]
    for variant in (*functions, module, torchscript.script(module)):
        kept = usage(partial(variant, **call), "cpu").kept
        assert (kept >= gradient_bytes(op, call)) == (hint is not None)


@pytest.mark.operators(that=lambda op: op.takes_hint)
def test_a_module_pickled_with_or_without_the_hint_runs(op):
    call, module = op.example(), module_class(op)(expected_grad=0.5)
    assert pickle.loads(pickle.dumps(module)).expected_grad == 0.5
    del module.expected_grad  # As earlier versions wrote it.
    loaded = pickle.loads(pickle.dumps(module))
    assert repr(loaded) == repr(module_class(op)())
    for variant in (loaded, torchscript.script(loaded)):
        assert_same_bits(variant(**call), op(**call))
