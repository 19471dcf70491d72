"""Drawn shapes, layouts, types and special values against the references, on every CPU variant."""

import math
import os

import pytest
import torch
from harness import calls, layouts, processes
from harness.accuracy import check
from harness.variants import WIDTHS
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from table import BY_NAME

INSTRUCTION_SETS = ["default", "avx2", "avx512"]
SPECIAL = [math.nan, math.inf, -math.inf, 0.0, -0.0, 1.0, 1e-30, -1e4, 6e4]

quick = settings(
    max_examples=int(os.environ.get("LOSSOPS_EXAMPLES", "150")),
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)


def draw_call(draw, op):
    torch.default_generator.manual_seed(draw(st.integers(0, 2**16)))
    width = draw(st.integers(1, 70) | st.sampled_from([w for w in WIDTHS if w < 40_000]))
    rows = draw(st.sampled_from([0] + [n for n in WIDTHS if n * width < 70_000]))
    call = op.example("cpu", rows, width, draw(st.sampled_from(list(op.forms))))
    return op.reduced(call, draw(st.sampled_from(calls.REDUCTIONS)))


def draw_dressing(draw, call):
    dtypes, places = st.sampled_from(calls.FLOATS), st.sampled_from(layouts.LAYOUTS)
    usual_dtype, usual_place = st.just(draw(dtypes)), st.just(draw(places))
    for name in calls.tensors(call):
        call = calls.cast(call, draw(usual_dtype | dtypes), [name])
        call = calls.place(call, draw(usual_place | places), [name])
    return call


def draw_wanted(draw, op, call):
    if not op.differentiable:
        return ()
    names = draw(st.sampled_from([op.predictions] * 3 + [op.with_gradients(call)]))
    return tuple(draw(st.lists(st.sampled_from(names), unique=True) | st.just(names)))


@pytest.mark.glue
@quick
@given(data=st.data())
def test_any_shape_layout_and_mix_of_types_matches_the_reference(op, device, data):
    call = draw_dressing(data.draw, draw_call(data.draw, op))
    check(op, calls.move(call, device), draw_wanted(data.draw, op, call))


@quick
@given(data=st.data())
def test_a_special_value_anywhere_matches_the_reference(op, device, data):
    call = draw_call(data.draw, op)
    values = call[data.draw(st.sampled_from(op.predictions))].view(-1)
    if values.numel():
        values[data.draw(st.integers(0, len(values) - 1))] = data.draw(st.sampled_from(SPECIAL))
    check(op, calls.move(draw_dressing(data.draw, call), device))


@pytest.mark.parametrize("shape", [(300, 3, 17), (129, 2, 6, 7), (131, 9, 3)], ids=str)
def test_each_instruction_set_takes_many_tiny_images(shape):
    target = torch.randint(-1, shape[1], (shape[0], *shape[2:]))
    call = {"input": torch.randn(shape), "target": target, "ignore_index": -1}
    for reduction in ("mean", "none"):
        check(BY_NAME["cross_entropy"], call | {"reduction": reduction})
    # Equal terms are the worst case for a long float32 sum.
    loss = torch.ops.lossops.cross_entropy(torch.zeros(shape), target.clamp(min=0))
    assert loss.item() == pytest.approx(math.log(shape[1]), rel=2e-6)


def test_the_kernels_use_the_instruction_set_that_pytorch_does():
    capability = torch.backends.cpu.get_cpu_capability().lower()
    expected = capability if capability.startswith("avx") else "portable"
    assert torch.ops.lossops._cpu_isa().lower() == expected


@pytest.mark.parametrize("instruction_set", INSTRUCTION_SETS[:-1])
@pytest.mark.parametrize(
    "selection",
    [
        pytest.param("instruction_set or (narrow and (poly_loss or triplet))", id="narrow"),
        pytest.param(
            "properties or known_faults or variants", id="every_shape", marks=pytest.mark.slow
        ),
    ],
)
def test_the_older_instruction_sets_are_as_right(instruction_set, selection):
    current = torch.backends.cpu.get_cpu_capability().lower()
    if current not in INSTRUCTION_SETS[INSTRUCTION_SETS.index(instruction_set) + 1 :]:
        pytest.skip(f"this run is on {current}, which is no newer")
    names = ["test_properties.py", "test_known_faults.py", "test_variants.py"]
    files = [processes.TESTS / name for name in names]
    chosen = ["-m", "not cuda", "-k", f"({selection}) and not older"]
    options = ["-q", "--tb=short", "-p", "no:cacheprovider", *chosen]
    processes.python("-m", "pytest", *files, *options, ATEN_CPU_CAPABILITY=instruction_set)
