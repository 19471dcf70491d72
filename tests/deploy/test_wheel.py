"""The wheel that `make wheel` leaves in dist/, beside builds of torch that users install."""

import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from deployment import BUILD, EXAMPLES, ROOT, assert_trains, numbers_in, run, write_examples
from table import OPERATORS
from test_library_file import embedded_gpu_code

import lossops
from scripts.build_wheel import PLATFORM, TORCH_VERSIONS

pytestmark = pytest.mark.wheel

WHEEL = ROOT / f"dist/lossops-{lossops.__version__}-py3-none-{PLATFORM}.whl"
UV = f"'{sys.executable}' -m uv"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "dist").mkdir()
    shutil.copy(WHEEL, tmp_path / "dist")
    write_examples(tmp_path, "train.py", "without_package.py", "CMakeLists.txt", "app.cpp")
    write_examples(tmp_path, "compile_step.py")
    (tmp_path / "export_examples").symlink_to(ROOT / "export_examples")
    yield tmp_path
    shutil.rmtree(tmp_path)  # An environment takes gigabytes.


def assert_serves_python(folder, python):
    """Returns the report of the self-check, which runs with no compiler on the path."""
    report = run(f"PATH=/nowhere '{python}' -m lossops", folder, python).stdout
    assert all(re.search(f"^  {op} +ok$", report, re.MULTILINE) for op in OPERATORS)
    library = re.search(r"^library +(.*)", report, re.MULTILINE)[1]
    assert Path(library).is_relative_to(python.parents[1])
    assert float(run(f"python without_package.py '{library}'", folder, python).stdout) > 1
    return report


def assert_serves_cpp(folder, python):
    prefix = run("python -c 'import lossops; print(lossops.cmake_prefix_path)'", folder, python)
    shutil.rmtree(folder / "build", ignore_errors=True)
    for recipe in ("app-build", "trainer-build"):
        run(EXAMPLES[recipe], folder, python, PREFIX=prefix.stdout.strip())
    assert_trains(run("build/app", folder))
    curve = numbers_in(run(EXAMPLES["train-compiled"], folder, python, DEVICE="cpu").stdout)
    assert curve[-1] < 0.5 * curve[0]


def test_one_installation_serves_each_torch_in_turn(folder):
    run(f"'{sys.executable}' -m venv venv", folder)
    python = folder / "venv/bin/python"
    cuda_versions = set()
    for version in TORCH_VERSIONS:
        run(f"{UV} pip install --python '{python}' 'torch=={version}.*' numpy", folder)
        if version == TORCH_VERSIONS[0]:
            run(EXAMPLES["pip-prebuilt"], folder, python)
        assert f"lib/torch-{version}/liblossops.so" in assert_serves_python(folder, python)
        cuda = run("python -c 'import torch; print(torch.version.cuda)'", folder, python).stdout
        cuda_versions.add(cuda.split(".")[0])
        if version in (TORCH_VERSIONS[0], TORCH_VERSIONS[-1]):
            assert_serves_cpp(folder, python)
    assert cuda_versions == {"12", "13"}

    code = "import torch; torch.__version__ = '2.99.0'; import lossops"
    error = run(f'python -c "{code}"', folder, python, check=False).stderr.splitlines()[-1]
    assert re.match(r"ImportError: .* 2\.10, .* has torch 2\.99\.0\. Build .*pip install", error)


def test_it_serves_a_cpu_only_torch(folder):
    channel = "--override-channels --channel conda-forge"
    run(f"micromamba create --yes --prefix ./conda {channel} pytorch-cpu=2.13 pip numpy", folder)
    python = folder / "conda/bin/python"
    run("python -c 'import torch; assert torch.version.cuda is None'", folder, python)
    run(EXAMPLES["pip-prebuilt"], folder, python)
    assert_serves_python(folder, python)
    assert_trains(run("python train.py", folder, python))
    assert_serves_cpp(folder, python)


def test_auditwheel_agrees_with_the_tag(folder):
    # `repair` refuses a symbol that is too new, and would copy in any library but torch's.
    options = f"--plat {PLATFORM} --only-plat --exclude 'libtorch*' --exclude libc10.so"
    tools = BUILD / "wheel/toolchain/bin"
    run(f'PATH="$PATH:{tools}" python -m auditwheel repair {options} dist/*.whl', folder)
    with zipfile.ZipFile(folder / "wheelhouse" / WHEEL.name) as repaired:
        assert not [name for name in repaired.namelist() if ".libs/" in name]


def test_its_libraries_search_no_folder_of_the_builder(folder):
    with zipfile.ZipFile(WHEEL) as wheel:
        wheel.extractall(folder)
    entries = run("readelf -d lossops/lib/*.so lossops/lib/*/*.so", folder).stdout
    paths = re.findall(r"\(R(?:UN)?PATH\).*\[(.*)\]", entries)
    assert paths == ["$ORIGIN/..:$ORIGIN/../../../torch/lib"] * len(TORCH_VERSIONS)


def test_it_holds_the_kernels_once_and_their_licences():
    assert WHEEL.stat().st_size < 100e6
    with zipfile.ZipFile(WHEEL) as wheel:
        names = wheel.namelist()
        code = {name: set(embedded_gpu_code(wheel.read(name))) for name in names}
        metadata = wheel.read(f"lossops-{lossops.__version__}.dist-info/METADATA").decode()
    machine_code = {(False, architecture) for architecture in (75, 80, 90, 100, 120)}
    assert code.pop("lossops/lib/liblossops_kernels.so") == machine_code | {(True, 80)}
    assert not any(code.values())
    assert "Requires-Dist: torch>=2.10\n" in metadata
    licences = {Path(name).name for name in names if ".dist-info/licenses/" in name}
    assert licences == {"LICENSE", "CUDA-runtime", "CCCL", "CUTLASS", "libstdc++", "PyTorch"}
