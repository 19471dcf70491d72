"""The package's functions and modules are the operators, argument for argument."""

import inspect

import pytest
from harness import calls
from harness.accuracy import assert_same_bits

import lossops
from lossops import torchscript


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
    (name,) = (name for name in lossops.__all__ if name.lower() == op.name.replace("_", ""))
    kind = getattr(lossops, name)
    options = inspect.signature(kind).parameters
    for form in op.forms:
        call = op.reduced(op.example(form=form), "sum")
        module = kind(**{key: value for key, value in call.items() if key in options}).to(device)
        call = calls.move(call, device)
        inputs = {key: value for key, value in call.items() if key not in options}
        for variant in (module, torchscript.script(module)):
            assert_same_bits(variant(**inputs), op(**call))
