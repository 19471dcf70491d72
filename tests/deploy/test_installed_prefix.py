"""`cmake --install`, and C++ programs of another project that use the prefix after it has moved."""

import re

import pytest
import torch
from deployment import (
    BUILD,
    DEVICE,
    EXAMPLES,
    ROOT,
    assert_trains,
    numbers_in,
    path_without_nvcc,
    run,
    write_examples,
)
from harness import calls
from table import OPERATORS

from lossops import torchscript

pytestmark = pytest.mark.xdist_group("installed_prefix")

LOADERS = f"""
add_library(loader OBJECT "{ROOT}/tests/deploy/load_and_step.cpp")
target_link_libraries(loader PRIVATE lossops::torch)
add_link_options(LINKER:--as-needed)
add_executable(linked $<TARGET_OBJECTS:loader>)
target_link_libraries(linked PRIVATE lossops::lossops)
add_executable(unlinked $<TARGET_OBJECTS:loader>)
target_link_libraries(unlinked PRIVATE lossops::torch ${{CMAKE_DL_LIBS}})
"""


class LearnedInputs(torch.nn.Module):
    """The loss of one call, whose predictions are the parameters."""

    def __init__(self, op):
        super().__init__()
        self.op, self.call = op, op.example(DEVICE)
        self.inputs = torch.nn.ParameterList(self.call[name] for name in op.predictions)

    def forward(self):
        learned = dict(zip(self.op.predictions, self.inputs, strict=True))
        return calls.total(self.op(**self.call | learned))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    (folder / "build").symlink_to(BUILD)
    run(EXAMPLES["cmake-install"], folder, PREFIX=folder / "first")
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture(scope="module")
def programs(prefix, tmp_path_factory):
    folder = tmp_path_factory.mktemp("app")
    write_examples(folder, "app.cpp")
    (folder / "CMakeLists.txt").write_text(EXAMPLES["CMakeLists.txt"] + LOADERS)
    run(EXAMPLES["app-build"], folder, PREFIX=prefix, PATH=path_without_nvcc())
    return folder / "build"


@pytest.fixture(scope="module")
def saved_models(tmp_path_factory):
    """The files, as arguments; and each model's loss before and after the C++ program's step."""
    folder = tmp_path_factory.mktemp("models")
    torch.manual_seed(0)
    files, losses = [], []
    for op in (op for op in OPERATORS if op.differentiable):
        model = LearnedInputs(op)
        files.append(str(folder / f"{op}.pt"))
        torchscript.trace(model, ()).save(files[-1])
        before = model()
        before.backward()
        torch.optim.SGD(model.parameters(), lr=0.01).step()
        losses += [before.item(), model().item()]
        assert losses[-1] < losses[-2] * (1 - 1e-5), f"the step on {op} is too small to check"
    return " ".join(files), pytest.approx(losses, rel=1e-6)


def test_the_documented_program_trains(programs):
    assert_trains(run("./app", programs))


def test_programs_use_the_moved_library_and_no_python(programs, prefix):
    libraries = run("ldd app", programs).stdout
    assert str(prefix / "lib/liblossops.so") in libraries
    assert not re.search(r"lib(torch_)?python", libraries)


def test_a_program_that_names_no_symbol_gets_the_operators(programs, saved_models):
    files, losses = saved_models
    assert "lossops" not in run("nm --undefined-only linked", programs).stdout
    assert numbers_in(run(f"./linked {files}", programs).stdout) == losses


def test_dlopen_registers_the_operators(programs, prefix, saved_models):
    files, losses = saved_models
    command = f"./unlinked {files}"
    assert "Unknown builtin op: lossops::" in run(command, programs, check=False).stderr
    opened = run(command, programs, LIBRARY_TO_OPEN=prefix / "lib/liblossops.so")
    assert numbers_in(opened.stdout) == losses


def test_find_package_refuses_another_torch(prefix, tmp_path):
    other = tmp_path / "libtorch"
    (other / "lib").mkdir(parents=True)
    (other / "lib/libtorch_cpu.so").touch()
    (other / "include/torch/headeronly").mkdir(parents=True)
    (other / "include/torch/headeronly/version.h").write_text(
        "#define TORCH_VERSION_MAJOR 2\n#define TORCH_VERSION_MINOR 99\n"
        "#define TORCH_VERSION_PATCH 0\n"
    )
    write_examples(tmp_path, "CMakeLists.txt", "app.cpp")
    done = run(EXAMPLES["app-build"], tmp_path, check=False, PREFIX=f"{prefix};{other}")
    assert "this project has torch 2.99.0. Rebuild lossops" in " ".join(done.stderr.split())
