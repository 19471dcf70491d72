"""scikit-build-core, which also fetches torch and CUTLASS as needed, and shows CMake's warnings."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from scikit_build_core import build
from scikit_build_core.build import *  # noqa: F403

from target_torch import find_torch, torch_to_fetch

Settings = dict[str, str | list[str]] | None


def _to_fetch() -> list[str]:
    torch = find_torch()
    has_cuda = torch is None or (torch / "lib/libc10_cuda.so").exists()
    cutlass = Path("requirements/cutlass.txt").read_text().split()
    return torch_to_fetch() + (cutlass if has_cuda else [])


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    return build.get_requires_for_build_wheel(config_settings) + _to_fetch()


def get_requires_for_build_editable(config_settings: Settings = None) -> list[str]:
    return build.get_requires_for_build_editable(config_settings) + _to_fetch()


@contextmanager
def _showing_warnings() -> Iterator[None]:
    """Repeats what `lossops_warn` says on the installer's own stderr.

    pip discards the output of a build that succeeds, and gives a back end no way to warn.
    """
    with tempfile.NamedTemporaryFile("r") as warnings:
        os.environ["LOSSOPS_WARNINGS_FILE"] = warnings.name
        yield
        text = warnings.read()
    stderr = Path(f"/proc/{os.getppid()}/fd/2")
    with suppress(OSError):
        # In a plain file, the installer would write its next lines over ours.
        if text and not stderr.is_file():
            stderr.write_text(f"\n{text}")


build_wheel = _showing_warnings()(build.build_wheel)
build_editable = _showing_warnings()(build.build_editable)
