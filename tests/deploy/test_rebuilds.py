"""The routes that build the library again, each from a fresh copy of the source."""

import os
import re
import shutil
import site
import sys
from pathlib import Path

import pytest
import torch
from deployment import (
    EXAMPLES,
    IN_CHECKOUT,
    LIBRARY,
    MINOR_VERSION,
    ROOT,
    assert_trains,
    run,
    without_a_toolkit,
    write_examples,
)
from table import OPERATORS

import lossops

pytestmark = pytest.mark.rebuild

OTHER_PYTHONS = [path for path in os.environ.get("LOSSOPS_OTHER_PYTHONS", "").split(":") if path]
CALL_ON_CUDA = """
import lossops, table
for op in table.OPERATORS:
    try:
        op(**op.example("cuda"))
    except RuntimeError as error:
        print(error)
"""
COUNT_NEW_THREADS = """
import os, torch, lossops
torch.set_num_threads(3)
x = torch.ones(1 << 22)  # This starts torch's threads.
before = len(os.listdir("/proc/self/task"))
lossops.hinge_embedding_loss(x, x)
print(len(os.listdir("/proc/self/task")) - before)
"""


@pytest.fixture
def source(tmp_path):
    """A git repository with the working tree's files."""
    copy = tmp_path / "lossops-source"
    for name in run("git ls-files --cached --others --exclude-standard", ROOT).stdout.splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, copy / name)
    run("git init && git add . && git -c user.name=test -c user.email= commit -m source", copy)
    yield copy
    shutil.rmtree(copy)  # A build folder takes most of a gigabyte.


@pytest.fixture
def python(tmp_path):
    """The Python of a new virtual environment, which has our torch and no lossops."""
    run(f"'{sys.executable}' -m venv venv", tmp_path)
    packages = next(tmp_path.glob("venv/lib/python*/site-packages"))
    torch_folder = str(Path(torch.__file__).parents[1])
    (packages / "shared.pth").write_text("\n".join([*site.getsitepackages(), torch_folder]))
    return tmp_path / "venv/bin/python"


def install(route, source, python):
    """Installs lossops, removes the build's leftovers, and returns an empty folder to work in."""
    run(EXAMPLES[route], source, python, LOSSOPS_URL=source.as_uri())
    run("git clean -xdf", source)
    (source.parent / "elsewhere").mkdir()
    return source.parent / "elsewhere"


def assert_installed_for_our_torch(folder, python):
    write_examples(folder, "train.py")
    assert_trains(run("python train.py", folder, python))
    report = run(EXAMPLES["self-check"], folder, python).stdout
    assert f"{torch.__version__} (built for {lossops.build_info.torch})" in report
    (metadata,) = python.parents[1].glob("lib/*/site-packages/lossops-*.dist-info/METADATA")
    assert str(metadata.parents[1] / "lossops/lib/liblossops.so") in report
    assert f"Requires-Dist: torch=={MINOR_VERSION}.*" in metadata.read_text()


@pytest.mark.parametrize("route", ["pip-folder", "pip-sdist", "pip-git"])
def test_pip_builds_for_the_users_torch_despite_isolation(route, source, python):
    assert_installed_for_our_torch(install(route, source, python), python)


def test_a_wheel_serves_python_and_cpp(source, python):
    folder = install("pip-wheel", source, python)
    assert_installed_for_our_torch(folder, python)
    assert list(python.parents[1].glob("lib/*/site-packages/lossops/py.typed"))

    prefix = run("python -c 'import lossops; print(lossops.cmake_prefix_path)'", folder, python)
    write_examples(folder, "CMakeLists.txt", "app.cpp")
    run(EXAMPLES["app-build"], folder, python, PREFIX=prefix.stdout.strip())
    assert_trains(run("build/app", folder))


def test_add_subdirectory(source):
    app = source / "app"
    write_examples(app, "app.cpp")
    (app / "lossops").symlink_to(source)
    project = EXAMPLES["CMakeLists.txt"].replace(
        "find_package(lossops REQUIRED)", EXAMPLES["subdirectory"]
    )
    (app / "CMakeLists.txt").write_text(project)
    run(EXAMPLES["cmake-build"], app)
    assert_trains(run("build/app", app))


def test_pip_without_a_cuda_toolkit_warns_and_builds_for_the_cpu(source, python, tmp_path):
    done = run(EXAMPLES["pip-folder"], source, python, **without_a_toolkit(tmp_path))
    assert ("WARNING: lossops: torch has CUDA, but" in done.stderr) == bool(torch.version.cuda)
    report = run(EXAMPLES["self-check"], source, python, check=False)
    assert "CUDA         not built" in report.stdout
    assert report.returncode == (1 if torch.cuda.is_available() else 0)
    if torch.cuda.is_available():
        tests = ROOT / "tests/python"
        done = run(f"python -c '{CALL_ON_CUDA}'", source, python, PYTHONPATH=tests)
        for op, line in zip(OPERATORS, done.stdout.splitlines(), strict=True):
            assert re.match(f"lossops::{op}: .*built for the CPU only. Rebuild", line)


@pytest.mark.parametrize("other_python", OTHER_PYTHONS)
def test_a_build_for_another_torch(source, other_python):
    version = run("python -c 'import torch; print(torch.__version__)'", source, other_python)
    run(EXAMPLES["cmake-build"], source, other_python)
    report = run(EXAMPLES["self-check"], source, other_python, PYTHONPATH="python_shim").stdout
    assert f"built for {version.stdout.strip().split('+')[0]}" in report

    app = source / "app"
    write_examples(app, "CMakeLists.txt", "app.cpp")
    run(EXAMPLES["cmake-install"], source, PREFIX=source / "prefix")
    run(EXAMPLES["app-build"], app, other_python, PREFIX=source / "prefix")
    assert_trains(run("build/app", app))


@pytest.mark.parametrize("script", ["train.py", "without_package.py"])
@pytest.mark.parametrize("other_python", OTHER_PYTHONS)
def test_this_build_explains_itself_under_another_torch(tmp_path, other_python, script):
    write_examples(tmp_path, script)
    done = run(f"python {script} '{LIBRARY}'", tmp_path, other_python, check=False, **IN_CHECKOUT)
    assert done.returncode == 1
    if script == "without_package.py" and "libc10_cuda.so" in done.stderr:
        pytest.xfail("under a CPU-only torch, the loader stops a CUDA build before its check runs")
    assert f"lossops was built for torch {lossops.build_info.torch}" in done.stderr
    assert "undefined symbol" not in done.stderr


@pytest.mark.skipif(not shutil.which("clang++"), reason="needs Clang")
def test_a_clang_build_runs_on_torchs_threads(source):
    run("cmake -S . -B build -DLOSSOPS_CUDA=OFF", source, CXX="clang++")
    run(EXAMPLES["cmake-build"], source)
    (source / "threads.py").write_text(COUNT_NEW_THREADS)
    assert run("python threads.py", source, PYTHONPATH="python_shim").stdout.strip() == "0"
