"""The decisions that CMake takes before it compiles anything."""

import re
import shutil
from pathlib import Path

import pytest
import torch
from deployment import ROOT, run, without_a_toolkit
from torch.utils.cpp_extension import _get_cuda_arch_flags

import lossops

# What `nvcc --list-gpu-code` prints.
NVCC_12_6 = "50 52 53 60 61 62 70 72 75 80 86 87 89 90"
NVCC_13_0 = "75 80 86 87 88 89 90 100 110 103 120 121"

# A driver that shows the compute capabilities in CUDA_VISIBLE_DEVICES.
DRIVER = """
#include <cstdlib>
#include <sstream>
extern "C" int cuInit(unsigned) { return 0; }
extern "C" int cuDeviceGet(int* device, int index) {
  std::istringstream visible(std::getenv("CUDA_VISIBLE_DEVICES"));
  while (visible >> *device && index-- > 0) {}
  return visible.fail();
}
extern "C" int cuDeviceGetAttribute(int* value, int attribute, int device) {
  *value = attribute == 75 ? device / 10 : device % 10;
  return attribute != 75 && attribute != 76;
}
"""

needs_cuda_torch = pytest.mark.skipif(not torch.version.cuda, reason="needs a torch with CUDA")


def write_nvcc(toolkit, script):
    nvcc = toolkit / "bin/nvcc"
    nvcc.parent.mkdir(parents=True)
    nvcc.write_text(f"#!/bin/sh\n{script}\n")
    nvcc.chmod(0o755)
    return nvcc


def choose_architectures(folder, codes=NVCC_13_0, options="", **variables):
    """What CMake is told to build, if anything, and all that it says."""
    nvcc = write_nvcc(folder, f"printf 'sm_%s\\n' {codes}")
    # Only a look at the GPUs needs a compiler.
    languages = "CXX" if "CUDA_VISIBLE_DEVICES" in variables else "NONE"
    (folder / "CMakeLists.txt").write_text(
        f"""cmake_minimum_required(VERSION 3.24)
        project(choose {languages})
        include("{ROOT}/cmake/CudaArchitectures.cmake")
        lossops_choose_arch_list("{nvcc}" chosen)
        lossops_parse_arch_list("${{chosen}}" architectures)
        message(STATUS "chosen: ${{architectures}}")"""
    )
    variables = {"TORCH_CUDA_ARCH_LIST": "", "CUDAARCHS": ""} | variables
    done = run(f"cmake -B build {options}", folder, check=False, **variables)
    chosen = re.search("chosen: (.*)", done.stdout)
    return chosen and chosen[1], " ".join(done.stderr.split())


def assert_says(said, message):
    assert message in said if message else not said


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    (folder / "driver.cpp").write_text(DRIVER)
    run("c++ -shared -fPIC driver.cpp -o libcuda.so.1", folder)
    return folder


@pytest.mark.parametrize(
    ("gpus", "arch_list", "codes", "expected", "message"),
    [
        ("", "", NVCC_13_0, "75-real;80;90-real", ""),
        ("120 86 90 86", "", NVCC_13_0, "86-real;90-real;120", ""),
        ("89", "native", NVCC_13_0, "89", ""),
        ("70 86", "", NVCC_13_0, "86", "skipping compute capability 7.0"),
        ("61", "", NVCC_12_6, "75-real;80;90-real", "the least is 7.0"),
        ("120 90", "", NVCC_12_6, "90", "12.0, which gets 9.0+PTX"),
    ],
)
def test_the_visible_gpus_choose(tmp_path, driver, gpus, arch_list, codes, expected, message):
    variables = {"CUDA_VISIBLE_DEVICES": gpus, "TORCH_CUDA_ARCH_LIST": arch_list}
    chosen, said = choose_architectures(tmp_path, codes, LD_LIBRARY_PATH=driver, **variables)
    assert chosen == expected
    assert_says(said, message)


@pytest.mark.parametrize(
    ("options", "expected", "message"),
    [
        ("-DTORCH_CUDA_ARCH_LIST='7.5;12.0+PTX'", "75-real;120", ""),
        ("-DTORCH_CUDA_ARCH_LIST='9.0a 8.0'", "90a-real;80-real", ""),
        ("-DTORCH_CUDA_ARCH_LIST=Ampere+Tegra+PTX", "87", ""),
        ("-DTORCH_CUDA_ARCH_LIST='Pascal 8.0'", "80-real", "skipping compute capability 6.1"),
        ("-DTORCH_CUDA_ARCH_LIST=Volta", None, "none of 'Volta' can be built"),
        ("-DTORCH_CUDA_ARCH_LIST='8.0;sm_90'", None, "cannot read 'sm_90'"),
        ("-DCMAKE_CUDA_ARCHITECTURES=75", "75", ""),
        ("-DCMAKE_CUDA_ARCHITECTURES='86-real;100f-real;120-virtual'", "86-real;100f-real;120", ""),
        (
            "-DCMAKE_CUDA_ARCHITECTURES=all-major",
            "75-real;80-real;90-real;100-real;110-real;120",
            "",
        ),
        ("-DCMAKE_CUDA_ARCHITECTURES=86 -DTORCH_CUDA_ARCH_LIST=9.0", "90-real", "is ignored"),
    ],
)
def test_the_user_chooses(tmp_path, options, expected, message):
    chosen, said = choose_architectures(tmp_path, options=options)
    assert chosen == expected
    assert_says(said, message)


def test_the_default_that_cmake_has_cached_is_not_a_choice(tmp_path):
    cache = 'set(CMAKE_CUDA_ARCHITECTURES 75 CACHE STRING "CUDA architectures")'
    (tmp_path / "cache.cmake").write_text(cache)
    assert choose_architectures(tmp_path, options="-C cache.cmake", CUDAARCHS="89")[0] == "89"


@pytest.mark.parametrize(
    "name",
    ["Volta", "Volta+Tegra", "Turing", "Ampere", "Ampere+Tegra", "Ada", "Hopper", "Blackwell"],
)
def test_a_name_means_what_it_does_in_torch(tmp_path, monkeypatch, name):
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", name)
    chosen, _ = choose_architectures(tmp_path, f"70 72 {NVCC_13_0}", TORCH_CUDA_ARCH_LIST=name)
    codes = {f"sm_{entry.removesuffix('-real')}" for entry in chosen.split(";")}
    codes |= {f"compute_{entry}" for entry in chosen.split(";") if entry.isdigit()}
    assert codes == {flag.split("code=")[-1] for flag in _get_cuda_arch_flags()}


def configure_without_nvcc(folder, options="", **variables):
    variables = without_a_toolkit(folder) | variables
    return run(f"cmake -S '{ROOT}' -B . {options}", folder, check=False, **variables)


@needs_cuda_torch
def test_nvcc_is_looked_for_in_torchs_order(tmp_path):
    """Each is too old, which the build reports and does not cache."""
    names = ["CUDA_HOME", "CUDA_PATH", "PATH"]
    nvccs = {name: write_nvcc(tmp_path / name, "echo release 9.0") for name in names}
    path = f"{nvccs['PATH'].parent}:{without_a_toolkit(tmp_path)['PATH']}"
    variables = {name: tmp_path / name for name in names} | {"PATH": path}
    for name in names:
        done = configure_without_nvcc(tmp_path, **variables)
        assert f"nvcc is {nvccs[name]}\n" in done.stdout
        assert "CPU only, as nvcc is for CUDA 9 and torch for CUDA" in done.stdout
        del variables[name]


@needs_cuda_torch
@pytest.mark.skipif(not Path("/usr/local/cuda/bin/nvcc").exists(), reason="needs that toolkit")
def test_the_usual_toolkit_is_found_off_the_path(tmp_path):
    done = configure_without_nvcc(tmp_path, CMAKE_TOOLCHAIN_FILE="")
    assert "nvcc is /usr/local/cuda/bin/nvcc" in done.stdout


@pytest.mark.skipif(not (lossops.build_info.cuda and shutil.which("nvcc")), reason="needs nvcc")
def test_a_build_without_nvcc_warns_and_the_next_one_finds_it(tmp_path):
    done = configure_without_nvcc(tmp_path, LOSSOPS_WARNINGS_FILE=tmp_path / "warnings")
    assert done.returncode == 0, done.stderr
    assert "building for the CPU only, as no nvcc was found" in done.stdout
    assert "CMake Warning" in done.stderr
    assert "torch has CUDA, but" in (tmp_path / "warnings").read_text()
    assert "building with CUDA" in run(f"cmake -S '{ROOT}' -B .", tmp_path).stdout


def test_a_build_that_is_told_to_leave_cuda_out_does_not_warn(tmp_path):
    done = configure_without_nvcc(tmp_path, "-DLOSSOPS_CUDA=OFF")
    assert "building for the CPU only" in done.stdout
    assert not done.stderr


def test_insisting_on_cuda_without_nvcc_is_an_error(tmp_path):
    assert "LOSSOPS_CUDA is ON, but" in configure_without_nvcc(tmp_path, "-DLOSSOPS_CUDA=ON").stderr


def test_a_libtorch_in_the_prefix_path_needs_no_python(tmp_path):
    no_python = "-DPython_EXECUTABLE=/bin/false"
    assert "lossops needs torch" in configure_without_nvcc(tmp_path, no_python).stderr
    done = configure_without_nvcc(
        tmp_path, f"-DCMAKE_PREFIX_PATH='{torch.utils.cmake_prefix_path}'"
    )
    assert f"lossops: torch {torch.__version__.split('+')[0]}" in done.stdout


def choose_cutlass(folder, version, options="", archs="8.0 9.0+PTX"):
    """Returns what CMake says, where the only CUTLASS is of that version."""
    header = folder / "root/include/cutlass/version.h"
    header.parent.mkdir(parents=True)
    parts = zip(("MAJOR", "MINOR", "PATCH"), version.split("."), strict=True)
    header.write_text("".join(f"#define CUTLASS_{part} {number}\n" for part, number in parts))
    (folder / "CMakeLists.txt").write_text(
        f"""cmake_minimum_required(VERSION 3.24)
        project(choose NONE)
        set(LOSSOPS_CUTLASS AUTO CACHE STRING "")
        set(LOSSOPS_WITH_CUDA ON)
        set(LOSSOPS_CUDA_ARCH_LIST "{archs}")
        include("{ROOT}/cmake/Cutlass.cmake")"""
    )
    done = run(f"cmake -B build {options}", folder, check=False, CUTLASS_ROOT=folder / "root")
    return " ".join((done.stdout + done.stderr).split())


@pytest.mark.parametrize(
    ("version", "options", "archs", "message"),
    [
        ("4.2.1", "", "8.0 9.0+PTX", "building the tuned path with CUTLASS 4.2.1"),
        ("4.2.0", "-DLOSSOPS_CUTLASS=ON", "7.5", "building the tuned path"),
        ("4.2.0", "", "8.9 12.0", "general path only, as 9.0 was not among the architectures"),
        ("4.2.0", "-DLOSSOPS_CUTLASS=OFF", "9.0", "general path only, as LOSSOPS_CUTLASS was OFF"),
        ("3.8.0", "", "9.0", "will be slower than they could be, as the headers of CUTLASS 4.2"),
        ("3.8.0", "-DLOSSOPS_CUTLASS=ON", "9.0", "LOSSOPS_CUTLASS is ON, but the headers"),
    ],
)
def test_the_build_says_whether_it_has_the_tuned_path(tmp_path, version, options, archs, message):
    assert message in choose_cutlass(tmp_path, version, options, archs)
