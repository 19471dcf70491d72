"""scripts/generate_wrappers.py finds stale wrappers, and refuses a description that is wrong."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

# The script runs the formatters, which only `make lint` needs otherwise.
pytest.importorskip("ruff")
pytestmark = pytest.mark.skipif(not shutil.which("clang-format"), reason="needs clang-format")


@pytest.fixture
def checkout(tmp_path):
    for folder in ("ops", "scripts", "cpp_api", "python_shim"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    for name in ("pyproject.toml", ".clang-format"):
        shutil.copy(ROOT / name, tmp_path)
    return tmp_path


def edit_hinge_loss(checkout, old, new):
    (path,) = checkout.glob("ops/**/hinge_embedding/op.cpp")
    path.write_text(path.read_text().replace(old, new))


def generate(checkout, *options):
    command = [sys.executable, checkout / "scripts/generate_wrappers.py", *options]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_changed_default_is_stale_until_the_wrappers_are_rewritten(checkout):
    edit_hinge_loss(checkout, "margin=1.0", "margin=1.25")
    done = generate(checkout, "--check")
    assert done.returncode == 1 and "make wrappers" in done.stderr
    assert generate(checkout).returncode == 0
    for name in ("functional.py", "modules.py", "functional.h", "modules.h"):
        (path,) = checkout.glob(f"*/**/lossops/{name}")
        assert "= 1.25" in path.read_text()
    assert generate(checkout, "--check").returncode == 0


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("///     margin:", "///     gap:", "lacks the argument margin"),
        ("/// Returns:", "///     gap: Unused.\n/// Returns:", "no argument ['gap']"),
        ("/// Example:", "///", "lacks ['Example']"),
        ("lossops.hinge_embedding_loss(", "lossops.poly_loss(", "no line of the example"),
    ],
)
def test_a_description_that_does_not_fit_the_schema_is_refused(checkout, old, new, message):
    edit_hinge_loss(checkout, old, new)
    done = generate(checkout)
    assert done.returncode == 1 and message in done.stderr
