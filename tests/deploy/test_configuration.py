"""The decisions that CMake takes before it compiles anything."""

import os

import pytest
import torch
from deployment import ROOT, path_without_nvcc, run


def choose_architectures(folder, gpus, arch_list):
    """What CMake is told to build, with a stand-in for nvidia-smi that lists `gpus`."""
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{gpus}'\n")
    (folder / "nvidia-smi").chmod(0o755)
    (folder / "choose.cmake").write_text(
        f"""cmake_minimum_required(VERSION 3.24)
        include("{ROOT}/cmake/CudaArchitectures.cmake")
        lossops_choose_arch_list(chosen)
        lossops_parse_arch_list("${{chosen}}" architectures)
        message("${{architectures}}")"""
    )
    variables = {"PATH": f"{folder}:{os.environ['PATH']}", "TORCH_CUDA_ARCH_LIST": arch_list}
    return run("cmake -P choose.cmake", folder, check=False, **variables).stderr.strip()


@pytest.mark.parametrize(
    ("gpus", "arch_list", "expected"),
    [
        ("No devices were found", "", "80;90-real"),
        (r"8.6\n9.0\n8.6\n", "", "86-real;90-real"),
        (r"8.6\n", "7.5;12.0+PTX", "75-real;120"),
        ("", "9.0a 8.0", "90a-real;80-real"),
        ("", "Ampere", "80-real;86"),
    ],
)
def test_cuda_architectures(tmp_path, gpus, arch_list, expected):
    assert choose_architectures(tmp_path, gpus, arch_list) == expected


def test_an_unreadable_architecture_is_named(tmp_path):
    assert "cannot read 'sm_90'" in choose_architectures(tmp_path, "", "8.0;sm_90")


def configure_without_nvcc(folder, options):
    command = f"env -u CUDACXX -u CUDA_PATH cmake -S '{ROOT}' -B . {options}"
    return run(command, folder, check=False, PATH=path_without_nvcc())


def test_without_nvcc_the_build_says_that_it_is_cpu_only(tmp_path):
    done = configure_without_nvcc(tmp_path, "")
    assert done.returncode == 0, done.stderr
    assert "building for the CPU only" in done.stdout


def test_insisting_on_cuda_without_nvcc_is_an_error(tmp_path):
    assert "LOSSOPS_CUDA is ON, but" in configure_without_nvcc(tmp_path, "-DLOSSOPS_CUDA=ON").stderr


def test_a_libtorch_in_the_prefix_path_needs_no_python(tmp_path):
    no_python = "-DPython_EXECUTABLE=/bin/false"
    assert "lossops needs torch" in configure_without_nvcc(tmp_path, no_python).stderr
    done = configure_without_nvcc(
        tmp_path, f"-DCMAKE_PREFIX_PATH='{torch.utils.cmake_prefix_path}'"
    )
    assert f"lossops: torch {torch.__version__.split('+')[0]}" in done.stdout
