"""Models saved today must load and run under every later version."""

import pytest
import torch
from harness import calls, processes, scripting
from harness.accuracy import check
from make_fixtures import FIXTURES, SCHEMAS
from table import OPERATORS

import lossops
from lossops import torchscript

RUN_SAVED = """
import pathlib, sys, torch
torch.ops.load_library(sys.argv[1])
from torch.jit._serialization import load as load_script
loaders = {"script": load_script, "pt2": lambda path: torch.export.load(path).module()}
for path in pathlib.Path(sys.argv[2]).glob("*.inputs"):
    for suffix, load in loaders.items():
        result = load(path.with_suffix("." + suffix))(*torch.load(path))
        torch.save(result, path.with_suffix(f".{suffix}-result"))
assert "lossops" not in sys.modules
"""


class Wrapper(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)


def exported(op, call):
    function, tensors = calls.positional(op, call)
    return torch.export.export(Wrapper(function), tensors)


def breaks(released, current):
    """Whether a call written for the released schema could fail or change its meaning."""

    def outline(argument):
        default = argument.default_value if argument.has_default_value() else "required"
        return argument.name, str(argument.type), default, argument.kwarg_only

    old, new = (list(map(outline, schema.arguments)) for schema in (released, current))
    return (
        new[: len(old)] != old
        or not all(argument.has_default_value() for argument in current.arguments[len(old) :])
        or list(map(outline, released.returns)) != list(map(outline, current.returns))
    )


def test_a_released_schema_only_gains_arguments_with_defaults(op):
    released = map(torch._C.parse_schema, SCHEMAS.read_text().splitlines())
    (schema,) = (schema for schema in released if schema.name == f"lossops::{op}")
    assert not breaks(schema, op.overload._schema)


@pytest.mark.parametrize(
    "later, verdict",
    [
        ("(Tensor x, float a=1.0, int b=0) -> Tensor", False),
        ("(Tensor x, float a=1.0, *, int b) -> Tensor", True),
        ("(Tensor x, int b=0, float a=1.0) -> Tensor", True),
        ("(Tensor x, float a=2.0) -> Tensor", True),
        ("(Tensor y, float a=1.0) -> Tensor", True),
        ("(Tensor x) -> Tensor", True),
        ("(Tensor x, float a=1.0) -> (Tensor, Tensor)", True),
    ],
)
def test_the_schema_check_tells_safe_changes_from_breaking_ones(later, verdict):
    released = torch._C.parse_schema("f(Tensor x, float a=1.0) -> Tensor")
    assert breaks(released, torch._C.parse_schema(f"f{later}")) == verdict


def test_a_model_saved_by_an_earlier_version_gives_the_same_values(op, device):
    model = torchscript.load(FIXTURES / f"{op}.pt", map_location=device)
    torch.testing.assert_close(model(), model.expected(), rtol=1e-5, atol=0, check_dtype=False)


def test_a_scripted_call_trains_before_and_after_it_is_optimised(op, device):
    for form in op.forms:
        call = op.example(device, form=form)
        function = scripting.of_tensors(scripting.scripted(op, call))
        for _ in range(3):
            check(op, call, function=function)


def test_a_trace_records_the_operator_and_serves_other_sizes(op, device):
    call = calls.leaves(op.example(device), op.predictions)
    traced = torchscript.trace(*calls.positional(op, call))
    kinds = [node.kind() for node in traced.graph.nodes() if not node.kind().startswith("prim::")]
    assert kinds == [f"lossops::{op}"]
    other = call | calls.tensors(op.example(device, 14, 9))
    check(op, other, function=scripting.of_tensors(traced))


def test_a_frozen_module_trains(op, device):
    call = op.example(device)
    frozen = torchscript.freeze(scripting.scripted(op, call).eval())
    check(op, call, function=scripting.of_tensors(frozen))


def test_an_exported_program_keeps_the_operator_and_trains_once_loaded(op, device, tmp_path):
    call = op.example(device)
    torch.export.save(exported(op, call), tmp_path / "model.pt2")
    program = torch.export.load(tmp_path / "model.pt2")
    assert op.overload in [node.target for node in program.graph.nodes]
    check(op, call, function=scripting.of_tensors(program.module()))


@pytest.mark.operators(that=lambda op: op.takes_hint)
def test_a_program_exported_with_a_hint_trains(op, device):
    call = calls.leaves(op.example(device), op.predictions)
    program = exported(op, call | {"expected_grad": 1.0})
    assert [node.target for node in program.graph.nodes if node.op == "call_function"] == [
        op.overload
    ]
    check(op, call, function=scripting.of_tensors(program.module()))


def test_saved_models_run_in_a_process_that_only_loads_the_library(device, tmp_path):
    examples = {op: op.example(device) for op in OPERATORS}
    for op, call in examples.items():
        scripting.scripted(op, call).save(tmp_path / f"{op}.script")
        torch.export.save(exported(op, call), tmp_path / f"{op}.pt2")
        torch.save(list(calls.tensors(call).values()), tmp_path / f"{op}.inputs")
    processes.python("-c", RUN_SAVED, lossops.library_path(), tmp_path)
    for op, call in examples.items():
        for kind in ("script", "pt2"):
            torch.testing.assert_close(torch.load(tmp_path / f"{op}.{kind}-result"), op(**call))


def test_an_exported_program_serves_narrow_and_wide_rows():
    def inputs(classes):
        return torch.randn(4, classes, requires_grad=True), torch.arange(4)

    shapes = [{1: torch.export.Dim("classes")}, None]
    program = torch.export.export(lossops.PolyLoss(), inputs(5), dynamic_shapes=shapes).module()
    for classes in (7, 500):
        logits, labels = inputs(classes)
        assert torch.equal(program(logits, labels), lossops.poly_loss(logits, labels))
