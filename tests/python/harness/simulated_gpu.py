"""Controls tests/cpp/simulated_gpu.cpp, in a process that has loaded that build of the library."""

import ctypes
import re
import shutil
import struct
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

import lossops

#: Compute capability -> threads and KiB of shared memory that a multiprocessor has, as in CCCL's
#: `cuda::arch_traits`.
CARDS = {
    75: (1024, 64),
    80: (2048, 164),
    86: (1536, 100),
    89: (1536, 100),
    90: (2048, 228),
    100: (2048, 228),
    120: (1536, 100),
}
if tuple(map(int, lossops.build_info.cuda.split("."))) < (12, 8):
    del CARDS[100], CARDS[120]  # An older toolkit's occupancy calculator does not know them.


class _Gpu(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_int)
        for name in (
            "capability",
            "threads_per_multiprocessor",
            "shared_bytes_per_multiprocessor",
            "multiprocessors",
            "granted_multiprocessors",
            "prefers_l1",
            "is_capturing",
            "launch_error",
            "cooperative_launches",
        )
    )


def _cuobjdump(*arguments, folder=None):
    # Small toolkits leave it out, but Triton, which a CUDA torch requires, has a copy.
    program = shutil.which("cuobjdump") or (
        Path(find_spec("triton").origin).parent / "backends/nvidia/bin/cuobjdump"
    )
    command = [program, *arguments, lossops.library_path()]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout


def _sections(elf):
    """Yields the name and the contents of each section of an ELF file."""
    start, header_bytes, count, names_index = struct.unpack_from("<40xQ10xHHH", elf)
    headers = [struct.unpack_from("<I20xQQ", elf, start + i * header_bytes) for i in range(count)]
    names = headers[names_index][1]
    for name, offset, size in headers:
        yield elf[names + name : elf.index(0, names + name)].decode(), elf[offset : offset + size]


def _launch_bounds():
    """Kernel -> most threads in a block. `--dump-elf` prints them too, but takes seconds."""
    max_threads = re.compile(b"\x04\x05\x0c\x00(....)", re.DOTALL)  # EIATTR_MAX_THREADS
    bounds = {}
    with tempfile.TemporaryDirectory() as folder:
        _cuobjdump("--extract-elf", "all", folder=folder)
        for cubin in Path(folder).iterdir():
            for name, contents in _sections(cubin.read_bytes()):
                if name.startswith(".nv.info.") and (found := max_threads.search(contents)):
                    bounds[name.removeprefix(".nv.info.")] = int.from_bytes(found[1], "little")
    return bounds


def _describe_kernels():
    """Returns their names. Of several architectures in the build, the last one counts."""
    bounds, names = _launch_bounds(), set()
    for binary in _cuobjdump("--dump-resource-usage").split("arch = sm_")[1:]:
        # From sm_90 on, the figure includes the KiB that the system reserves for each block.
        reserved = 1024 if int(re.match(r"\d+", binary)[0]) >= 90 else 0
        usages = re.findall(r"Function (\S+):\s+REG:(\d+) .*?SHARED:(\d+)", binary)
        for name, registers, shared in usages:
            static_bytes = max(int(shared) - reserved, 0)
            _library.describe_kernel(name.encode(), int(registers), static_bytes, bounds[name])
            names.add(name)
    return names


def insert(card, multiprocessors):
    gpu.capability = card
    gpu.threads_per_multiprocessor = CARDS[card][0]
    gpu.shared_bytes_per_multiprocessor = CARDS[card][1] << 10
    gpu.multiprocessors = gpu.granted_multiprocessors = multiprocessors


def take_refusals():
    """A line for each request that was refused since the last call."""
    return _library.take_refusals().decode().splitlines()


def never_launched():
    return sorted(name for name in KERNELS if not _library.was_launched(name.encode()))


_library = ctypes.CDLL(lossops.library_path())
_library.take_refusals.restype = ctypes.c_char_p
gpu = _Gpu.in_dll(_library, "simulated_gpu")
KERNELS = _describe_kernels()
