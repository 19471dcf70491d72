"""How the package finds, checks and wraps the library."""

import dataclasses
import json
import math
import shutil

import pytest
import torch
from deployment import EXAMPLES, IN_CHECKOUT, LIBRARY, assert_trains, run, write_examples
from table import OPERATORS

import lossops
from lossops import __main__ as command_line
from lossops._build_info import check_compatible


def test_the_documented_script_trains(tmp_path):
    write_examples(tmp_path, "train.py")
    assert_trains(run("python train.py", tmp_path, **IN_CHECKOUT))


def test_the_library_works_without_the_package(tmp_path):
    write_examples(tmp_path, "without_package.py")
    done = run(f"python without_package.py '{LIBRARY}'", tmp_path)
    assert float(done.stdout) == pytest.approx(math.log(2) + 0.5)


def test_importing_after_load_library_keeps_the_loaded_copy(tmp_path):
    copy = shutil.copy(LIBRARY, tmp_path)
    code = f"import torch; torch.ops.load_library('{copy}')\n"
    code += "import lossops; print(lossops.library_path())"
    assert run(f'python -c "{code}"', tmp_path, **IN_CHECKOUT).stdout.strip() == copy


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (None, "does not exist. Build it with `make build`"),
        (b"something else", "is not a lossops library"),
        (
            b'lossops build record: {"version": "0.1.0", "torch": "2.3.0", "cuda": "", '
            b'"cuda_architectures": ""}\0',
            "was built for torch 2.3.0 (CPU only), but this process has torch",
        ),
    ],
    ids=["missing", "foreign", "other_torch"],
)
def test_an_unusable_library_is_an_import_error(tmp_path, contents, message):
    library = tmp_path / "liblossops.so"
    if contents:
        library.write_bytes(contents)
    variables = IN_CHECKOUT | {"LOSSOPS_LIBRARY": library}
    error = run("python -c 'import lossops'", tmp_path, check=False, **variables).stderr
    assert error.splitlines()[-1].startswith("ImportError")
    assert message in error


def test_a_build_for_another_cuda_is_refused():
    check_compatible(dataclasses.replace(lossops.build_info, cuda=""))
    with pytest.raises(ImportError, match=r"\(CUDA 9\.0\), but this process has .* Rebuild"):
        check_compatible(dataclasses.replace(lossops.build_info, cuda="9.0"))


@pytest.mark.skipif(not torch.version.cuda, reason="needs a torch with CUDA")
@pytest.mark.parametrize("gpus", [0, 1])
def test_a_cpu_only_build_warns_and_fails_its_check_beside_a_gpu(tmp_path, gpus):
    record = json.dumps(
        dataclasses.asdict(lossops.build_info) | {"cuda": "", "why_no_cuda": "no nvcc was found"}
    )
    # The copy gets a new record after its end, where the loader does not look.
    image = LIBRARY.read_bytes().replace(b"lossops build record", b"LOSSOPS BUILD RECORD")
    copy = tmp_path / LIBRARY.name
    copy.write_bytes(image + f"lossops build record: {record}\0".encode())
    code = f"import runpy, torch; torch.cuda.device_count = lambda: {gpus}\n"
    code += "runpy.run_module('lossops', run_name='__main__')"
    variables = IN_CHECKOUT | {"LOSSOPS_LIBRARY": copy}
    done = run(f'python -c "{code}"', tmp_path, check=False, **variables)
    problem = "lossops cannot take CUDA tensors: it was built for the CPU only, as no nvcc was"
    assert done.returncode == gpus
    assert done.stderr.count(f"UserWarning: {problem}") == gpus
    assert done.stdout.count(f"FAILED: {problem}") == gpus


def test_a_module_shows_its_options():
    assert (
        repr(lossops.HingeEmbeddingLoss(2))
        == "HingeEmbeddingLoss(margin=2.0, reduction='mean', expected_grad=None)"
    )


def test_the_self_check_covers_every_operator_and_device(tmp_path):
    done = run(EXAMPLES["self-check"], tmp_path, ATEN_CPU_CAPABILITY="default", **IN_CHECKOUT)
    lines = [line.split() for line in done.stdout.splitlines()]
    devices = 1 + (torch.cuda.device_count() if lossops.build_info.cuda else 0)
    for op in OPERATORS:
        assert lines.count([op.name, "ok"]) == devices
    assert "CPU kernels  portable" in done.stdout
    assert torch.__version__ in done.stdout
    assert lossops.build_info.cuda_architectures in done.stdout


def half_the_gradient(x):
    return (x * x.detach()).sum()


def no_gradient(x):
    return x.detach().sum()


@pytest.mark.parametrize("loss", [half_the_gradient, no_gradient])
def test_the_self_check_fails_on_a_wrong_gradient(monkeypatch, capsys, loss):
    monkeypatch.setattr(command_line, "sample_calls", lambda: {loss: [torch.ones(3)]})
    monkeypatch.setattr("sys.argv", ["lossops"])
    assert command_line.main() == 1
    assert "FAILED" in capsys.readouterr().out
