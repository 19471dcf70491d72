"""The package's functions and modules are the operators, argument for argument."""

import doctest
import inspect
import pickle
from functools import partial

import pytest
import torch
from harness import calls
from harness.accuracy import assert_same_bits, check
from harness.graphs import capture
from harness.memory import gradient_bytes, usage
from torch._dynamo.testing import CompileCounterWithBackend

import lossops
from lossops import torchscript


def module_class(op):
    (kind,) = (
        kind
        for _, kind in inspect.getmembers(lossops, inspect.isclass)
        if issubclass(kind, torch.nn.Module)
        and f"functional.{op.name}(" in inspect.getsource(kind.forward)
    )
    return kind


def test_the_examples_in_the_docstrings_run_and_agree(op):
    """A module's example is the function's, so the two leave the same tensors and gradients."""
    results = []
    for documented in [
        getattr(lossops, op.name),
        *([module_class(op)] if op.differentiable and op.is_loss else []),
    ]:
        (example,) = doctest.DocTestFinder(recurse=False).find(
            documented, globs={"torch": torch, "lossops": lossops}
        )
        torch.manual_seed(0)
        assert doctest.DocTestRunner(verbose=False).run(example, clear_globs=False).failed == 0
        tensors = [x for x in example.globs.values() if isinstance(x, torch.Tensor)]
        gradients = [x.grad for x in tensors if x.is_leaf and x.requires_grad]
        assert tensors and any(x.any() for x in gradients) == op.differentiable
        results.append(tensors + gradients)
    torch.testing.assert_close(results[0], results[-1], rtol=0, atol=0)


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


@pytest.mark.operators(that=lambda op: op.differentiable and op.is_loss)
def test_a_module_passes_on_every_option_scripted_or_not(op, device):
    kind = module_class(op)
    options = inspect.signature(kind).parameters
    for call in [
        *(op.reduced(op.example(form=form), "sum") for form in op.forms),
        *op.edge_cases(),
    ]:
        module = kind(**{key: value for key, value in call.items() if key in options}).to(device)
        call = calls.move(call, device)
        inputs = {key: value for key, value in call.items() if key not in options}
        for variant in (module, torchscript.script(module)):
            assert_same_bits(variant(**inputs), op.of_module(op(**call)))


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


def number_argument(op):
    """The tensor argument that may be given as a plain number, if there is one."""
    takes = (n for n in ("normalizer", "margin") if n in op.arguments)
    return next((n for n in takes if str(op.arguments[n].type) == "Optional[Tensor]"), None)


@pytest.mark.operators(that=number_argument)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
def test_a_plain_number_may_stand_for_a_tensor(op, device, dtype):
    call, name = calls.cast(op.example(device), dtype), number_argument(op)
    function, module = getattr(lossops, op.name), module_class(op)()
    for number in (1001, 0.1, 0):
        expected = op(
            **call, **{name: torch.tensor(number, dtype=op.result_dtype(call), device=device)}
        )
        for variant in (function, module, torchscript.script(function), torchscript.script(module)):
            assert_same_bits(variant(**call, **{name: number}), expected)


@pytest.mark.cuda
@pytest.mark.operators(that=number_argument)
def test_a_plain_number_can_be_captured(op):
    step = partial(getattr(lossops, op.name), **op.example("cuda"), **{number_argument(op): 3})
    expected = step()
    graph, found = capture(step)
    graph.replay()
    assert_same_bits(found, expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "numbers", [range(2, 14), [n / 3 for n in range(2, 14)]], ids=["int", "float"]
)
def test_a_compiled_function_follows_a_changing_normalizer(device, numbers):
    torch.compiler.reset()
    logits, labels = torch.randn(4, 5, device=device), torch.arange(4, device=device)
    compiled = torch.compile(lossops.poly_loss, fullgraph=True)
    for number in numbers:
        found = compiled(logits, labels, normalizer=number)
        assert_same_bits(found, lossops.poly_loss(logits, labels, normalizer=number))


@pytest.mark.glue
@pytest.mark.operators(that=lambda op: op.takes_hint)
@pytest.mark.parametrize("kind", [int, torch.tensor], ids=["number", "tensor"])
def test_one_compiled_graph_serves_every_hint(op, kind):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(getattr(lossops, op.name), backend=counter, fullgraph=True)
    call = op.example()
    for batches in range(2, 14):
        check(op, call, function=partial(compiled, expected_grad=1 / kind(batches)))
    assert counter.frame_count == 1


def test_torch_fx_traces_a_module_with_a_normalizer():
    logits, labels = torch.randn(4, 5), torch.arange(4)
    traced = torch.fx.symbolic_trace(lossops.PolyLoss())
    for normalizer in (None, 3, torch.tensor(3)):
        expected = lossops.poly_loss(logits, labels, normalizer=normalizer)
        assert_same_bits(traced(logits, labels, normalizer), expected)


def buffers_of(name):
    return [key for key in inspect.signature(getattr(lossops, name)).parameters if "weight" in key]


#: PyTorch's LinearCrossEntropyLoss owns its head, and ours is handed one.
DROP_INS = sorted({*lossops.__all__} & {*dir(torch.nn)} - {"LinearCrossEntropyLoss"})


@pytest.mark.parametrize("name", [name for name in DROP_INS if buffers_of(name)])
def test_a_drop_in_module_shares_state_dicts_with_pytorchs(name):
    logits, target = torch.randn(4, 5), torch.rand(4, 5)
    for given in ([], buffers_of(name)):
        for kinds in [(lossops, torch.nn), (torch.nn, lossops)]:
            saved, loaded = (
                getattr(kind, name)(**{key: torch.rand(5) for key in given}) for kind in kinds
            )
            loaded.load_state_dict(saved.state_dict())
            torch.testing.assert_close(loaded(logits, target), saved(logits, target))
