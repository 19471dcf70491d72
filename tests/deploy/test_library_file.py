"""What liblossops.so exports and imports, and what it says under another torch."""

import re
import struct

import pytest
from deployment import IN_CHECKOUT, LIBRARY, run
from table import OPERATORS

import lossops


def dynamic_symbols(which):
    listing = run(f"nm --dynamic --demangle --{which}-only {LIBRARY.name}", LIBRARY.parent).stdout
    return re.findall(r"^[0-9a-f ]{16} (\w) (.+)$", listing, re.MULTILINE)


def test_only_the_public_functions_are_exported():
    exported = sorted(name.split("(")[0] for _, name in dynamic_symbols("defined"))
    assert exported == sorted(f"lossops::{op}" for op in OPERATORS)


def test_python_is_not_linked():
    needed = re.findall(
        r"NEEDED.*\[(.*)\]", run(f"readelf -d {LIBRARY.name}", LIBRARY.parent).stdout
    )
    assert "libtorch_cpu.so" in needed
    assert not [name for name in needed if "python" in name]
    assert not [name for _, name in dynamic_symbols("undefined") if re.match("_?Py", name)]


def test_no_openmp_runtime_is_linked():
    """One that is not torch's would ignore torch.set_num_threads."""
    imports = [name for _, name in dynamic_symbols("undefined")]
    assert "torch_parallel_for" in imports
    assert not [name for name in imports if re.match("GOMP_|__kmpc_|omp_", name)]
    # Without OpenMP, at::parallel_for would compile to a serial loop, which imports this.
    assert "at::internal::set_thread_num(int)" not in imports


def test_no_torch_symbol_can_stop_the_loader_before_the_version_check():
    imports = dynamic_symbols("undefined")
    assert {kind for kind, name in imports if re.search(r"\b(c10|at|torch)::", name)} <= {"w", "v"}
    required = [name for kind, name in imports if kind == "U"]
    assert [name for name in required if "@" not in name and not name.startswith("std::")] == []


def test_loading_under_another_torch_says_how_to_rebuild(tmp_path):
    (tmp_path / "version.cpp").write_text(
        'extern "C" unsigned long aoti_torch_abi_version() { return 2ul << 56 | 99ul << 48; }'
    )
    run("c++ -shared -fPIC version.cpp -o version.so", tmp_path)
    load = f"python -c \"import ctypes; ctypes.CDLL('{LIBRARY}')\""
    done = run(f"LD_PRELOAD=./version.so {load}", tmp_path, check=False)
    assert done.returncode == 1
    assert (
        f"built for torch {lossops.build_info.torch}, but this process has torch 2.99"
        in done.stderr
    )
    assert "Rebuild" in done.stderr


@pytest.mark.parametrize(
    ("code", "start"),
    [
        ("import lossops", "ImportError: lossops was built for"),
        ("import ctypes, os; ctypes.CDLL(os.environ['LOSSOPS_LIBRARY'])", "lossops was built for"),
    ],
    ids=["import", "dlopen"],
)
def test_a_torch_that_lacks_one_symbol_is_refused_at_load(tmp_path, code, start):
    copy = tmp_path / LIBRARY.name
    copy.write_bytes(LIBRARY.read_bytes().replace(b"torch_parallel_for", b"torch_parallel_fox"))
    variables = IN_CHECKOUT | {"LOSSOPS_LIBRARY": copy}
    done = run(f'python -c "{code}"', tmp_path, check=False, **variables)
    assert done.returncode == 1
    assert re.match(f"{start} .* lacks torch_parallel_fox. Rebuild", done.stderr.splitlines()[-1])


def embedded_gpu_code(image):
    """(is PTX, architecture) of each entry of the fat binaries in `image`."""
    for header in re.finditer(b"\x50\xed\x55\xba\x01\x00\x10\x00(.{8})", image, re.DOTALL):
        offset = header.end()
        while offset < header.end() + int.from_bytes(header[1], "little"):
            kind, header_size, size, architecture = struct.unpack_from("<H2xIQ12xI", image, offset)
            yield kind == 1, architecture
            offset += header_size + size


def test_the_recorded_architectures_are_the_ones_compiled():
    entries = re.findall(r"(\d+)\.(\d)[af]?(\+PTX)?", lossops.build_info.cuda_architectures)
    recorded = {(False, int(major + minor)) for major, minor, _ in entries}
    recorded |= {(True, int(major + minor)) for major, minor, ptx in entries if ptx}
    recorded |= {(False, 90)} if lossops.build_info.cutlass else set()
    assert set(embedded_gpu_code(LIBRARY.read_bytes())) == recorded
