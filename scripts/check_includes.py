"""Fails if a file under ops/ includes against the layers, or brings torch into a kernel."""

import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

#: A file may include its own folder and those on earlier lines.
LAYERS = [
    ["math"],
    ["kernel"],
    ["cpu", "cuda"],
    ["dispatch"],
    ["families/rows"],
    ["families/pointwise", "families/distance", "families/softmax"],
    ["families/linear", "families/segmentation"],
    ["losses"],
    ["detection/shared"],
    ["detection"],
    ["mining"],
    ["startup"],
]
#: math.h picks the primitives of the back end that is being compiled.
EXCEPTIONS = {("ops/math/math.h", "ops/cpu/scalar.h"), ("ops/math/math.h", "ops/cuda/scalar.cuh")}

#: These files, and all that they include, must compile without torch.
KERNELS = re.compile(r"ops/(math|kernel|cpu|cuda)/.*|.*/(cpu\.cpp|kernels\.cpp|\w+\.cu)")
TORCH = re.compile(r"(ATen|c10|torch)/.*")


@cache
def includes(file: str) -> list[str]:
    return re.findall(r'^#include ["<](.+)[">]', (ROOT / file).read_text(), re.MULTILINE)


def layer_of(file: str) -> tuple[int, str]:
    for level, folders in enumerate(LAYERS):
        for folder in folders:
            if file.startswith(f"ops/{folder}/"):
                return level, folder
    sys.exit(f"{file}: its folder is in none of the layers of scripts/check_includes.py")


def wrong_way(file: str) -> Iterator[str]:
    level, folder = layer_of(file)
    for header in includes(file):
        if header.startswith("lossops/"):
            yield f"{file} includes {header}, but the public API lies above ops/"
        elif header.startswith("ops/") and (file, header) not in EXCEPTIONS:
            other_level, other = layer_of(header)
            if other != folder and other_level >= level:
                yield f"{file} includes {header}, but {other}/ is not below {folder}/"


def torch_in_kernel(file: str) -> Iterator[str]:
    reached = [file] if KERNELS.fullmatch(file) else []
    for source in reached:
        for header in includes(source):
            if TORCH.fullmatch(header):
                yield f"{file} is kernel code, but gets {header} from {source}"
            elif header.startswith("ops/") and header not in reached:
                reached.append(header)


def main() -> int:
    files = sorted(str(path.relative_to(ROOT)) for path in (ROOT / "ops").rglob("*.[ch]*"))
    faults = [fault for file in files for fault in (*wrong_way(file), *torch_in_kernel(file))]
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
