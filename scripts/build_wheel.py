"""Builds the prebuilt wheel: the kernels once, and a host library for each minor version of torch.

The kernels include no header of torch, so one build folder is configured for each version in turn,
and only the host code is compiled again. The compilers come from conda-forge, which has them for an
old glibc.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TORCH_VERSIONS = ["2.10", "2.11", "2.12", "2.13", "2.14", "2.15", "2.16"]
#: The machine code of each also runs on the later minor versions, such as 8.6 and 10.3.
ARCHITECTURES = "7.5;8.0+PTX;9.0;10.0;12.0"
PLATFORM = "manylinux_2_28_x86_64"

#: CUDA 12.8 is the first to target Blackwell, and its runtime works with drivers for 12 and for 13.
TOOLCHAIN = [
    "gxx_linux-64=11.4",
    "sysroot_linux-64=2.28",
    "cuda-version=12.8",
    "cuda-nvcc",
    "cuda-cudart-static",
    "patchelf",
]
#: This has the newest symbols that the platform promises.
OLDEST_LIBSTDCXX = ["libstdcxx-ng=8.5"]


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True, cwd=ROOT)


def conda_environment(prefix: Path, packages: list[str]) -> Path:
    action = "install" if prefix.exists() else "create"
    channel = ["--override-channels", "--channel", "conda-forge"]
    run("micromamba", action, "--quiet", "--yes", "--prefix", prefix, *channel, *packages)
    return prefix


def fetch_torch(version: str, build: Path) -> Path:
    """Takes the version's first release, as the later ones keep its symbols."""
    folder = build / f"torch-{version}"
    if not folder.exists():
        options = ["--quiet", "--no-deps", "--no-compile", f"--target={folder}"]
        run(sys.executable, "-m", "pip", "install", *options, f"torch=={version}.0")
    return folder


def cmake_options(toolchain: Path, oldest_libstdcxx: Path, cutlass: Path) -> list[str]:
    compiler = toolchain / "bin/x86_64-conda-linux-gnu-g++"
    settings = {
        "LOSSOPS_PREBUILT": "ON",
        "LOSSOPS_CUDA": "ON",
        "LOSSOPS_CUTLASS": "ON",
        "CUTLASS_ROOT": cutlass / "cutlass_library",
        "TORCH_CUDA_ARCH_LIST": ARCHITECTURES,
        "CMAKE_CXX_COMPILER": compiler,
        "CMAKE_CUDA_HOST_COMPILER": compiler,
        "CMAKE_CUDA_COMPILER": toolchain / "bin/nvcc",
        # What the system's libstdc++ is not sure to have comes from the compiler's archive.
        "CMAKE_CXX_STANDARD_LIBRARIES": f"{oldest_libstdcxx}/lib/libstdc++.so.6 -l:libstdc++.a",
    }
    return [f"-D{name}={value}" for name, value in settings.items()]


def relocate(prefix: Path, patchelf: Path) -> None:
    """Replaces the search paths, to which conda-forge's GCC has added its own folder."""
    run(patchelf, "--remove-rpath", prefix / "lib/liblossops_kernels.so")
    for host in prefix.glob("lib/torch-*/liblossops.so"):
        run(patchelf, "--set-rpath", "$ORIGIN/..:$ORIGIN/../../../torch/lib", host)
        # A CPU-only torch lacks this library, and in any other libtorch.so brings it.
        run(patchelf, "--remove-needed", "libc10_cuda.so", host)


def licences(toolchain: Path, cutlass: Path, torch: Path) -> dict[str, Path]:
    """The terms of the code that the libraries hold besides our own."""

    def of_conda_package(name: str) -> Path:
        (record,) = toolchain.glob(f"conda-meta/{name}-*.json")
        package = json.loads(record.read_text())["extracted_package_dir"]
        return Path(package, "info/licenses/LICENSE")

    return {
        "CUDA-runtime": of_conda_package("cuda-cudart-static_linux-64"),
        "CCCL": of_conda_package("cuda-cccl_linux-64"),
        "CUTLASS": next(cutlass.glob("nvidia_cutlass-*.dist-info/licenses/LICENSE.txt")),
        "libstdc++": toolchain / "share/licenses/libstdc++/RUNTIME.LIBRARY.EXCEPTION",
        "PyTorch": next(torch.glob("torch-*.dist-info/licenses/LICENSE")),
    }


def pack(prefix: Path, licence_files: dict[str, Path]) -> None:
    """Adds the Python package and the project's metadata to what CMake has installed."""
    from scikit_build_core.build import build_wheel

    included = {str(folder): f"lossops/{folder.name}" for folder in prefix.iterdir()}
    for name, path in licence_files.items():
        included[str(path)] = f"${{SKBUILD_METADATA_DIR}}/licenses/{name}"
    settings = {f"wheel.force-include.{source}": place for source, place in included.items()}
    settings |= {"wheel.cmake": "false", "wheel.platlib": "true"}
    settings |= {"wheel.tags": f"py3-none-{PLATFORM}"}
    os.chdir(ROOT)
    os.environ["LOSSOPS_PREBUILT"] = "1"
    print(ROOT / "dist" / build_wheel("dist", settings))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True, help="holds tools and objects")
    parser.add_argument("--cutlass", type=Path, required=True, help="where pip put CUTLASS")
    parser.add_argument("--jobs", required=True)
    arguments = parser.parse_args()
    if not shutil.which("micromamba"):
        parser.error("the wheel's compilers are fetched by micromamba, which is not on the PATH")
    build, cutlass = arguments.build.resolve(), arguments.cutlass.resolve()
    objects, prefix = build / "objects", build / "prefix"

    toolchain = conda_environment(build / "toolchain", TOOLCHAIN)
    oldest_libstdcxx = conda_environment(build / "oldest-libstdcxx", OLDEST_LIBSTDCXX)
    options = cmake_options(toolchain, oldest_libstdcxx, cutlass)
    shutil.rmtree(prefix, ignore_errors=True)
    for version in TORCH_VERSIONS:
        torch = fetch_torch(version, build)
        run("cmake", "-S", ".", "-B", objects, *options, f"-DTorch_DIR={torch / 'torch'}")
        run("cmake", "--build", objects, "--parallel", arguments.jobs)
        run("cmake", "--install", objects, "--prefix", prefix, "--strip")
    relocate(prefix, toolchain / "bin/patchelf")
    pack(prefix, licences(toolchain, cutlass, torch))


if __name__ == "__main__":
    main()
