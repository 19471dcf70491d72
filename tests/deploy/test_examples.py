"""The programs in export_examples."""

import json

import pytest
import torch
from deployment import BUILD, DEVICE, EXAMPLES, IN_CHECKOUT, numbers_in, run
from harness import calls
from table import OPERATORS

from lossops import torchscript


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "build").symlink_to(BUILD)
    return tmp_path


@pytest.mark.slow
def test_the_demo_reaches_its_quality(folder):
    done = run("python -m export_examples.demo --output .", folder, **IN_CHECKOUT)
    assert "Warning" not in done.stderr
    quality = json.loads((folder / "quality.json").read_text())
    targets = {"classifier": 0.95, "embedding": 0.95, "detector": 0.90, "language": 0.18}
    for name, least in (targets | {"segmenter": 0.85}).items():
        assert quality[name]["untrained"] < quality[name]["after Python"]
        assert quality[name]["after Python"] < quality[name]["after C++"]
        assert quality[name]["after C++"] >= least
    assert (folder / "demo.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "usage: lossops_train"),
        ("model.pt data.pt out.pt ten 4 0.1 cpu", "STEPS must be a positive number, not 'ten'"),
        ("absent.pt data.pt out.pt 10 4 0.1 cpu", "absent.pt"),
        ("absent.pt2 data.pt out.pt 10 4 0.1 cpu", "cannot open absent.pt2"),
    ],
)
def test_the_trainer_explains_bad_arguments(folder, arguments, message):
    done = run(f"build/export_examples/lossops_train {arguments}", folder, check=False)
    assert done.returncode in (1, 2)
    assert message in done.stderr


class EveryLoss(torch.nn.Module):
    """The sum of the losses that take a hint, with their predictions as parameters."""

    def __init__(self, hint):
        super().__init__()
        torch.manual_seed(0)
        self.calls = {op: op.example(DEVICE) for op in OPERATORS if op.takes_hint}
        self.hint = hint
        for op, call in self.calls.items():
            for name in op.predictions:
                call[name] = torch.nn.Parameter(call[name])
                self.register_parameter(f"{op}_{name}", call[name])

    def forward(self, scale):
        return sum(op(**call, expected_grad=self.hint) for op, call in self.calls.items()) * scale


def test_the_trainer_learns_the_same_whatever_the_hint(folder):
    # Adam would hide a constant factor in the gradients, so the batch varies it.
    torch.save((torch.tensor([1.0, 1.0, 4.0]),), folder / "data.pt")
    curves = []
    for hint in (None, 1.0):
        model = torchscript.trace(EveryLoss(hint), torch.ones(1, device=DEVICE))
        model.save(folder / "model.pt")
        command = f"build/export_examples/lossops_train model.pt data.pt out.pt 30 1 0.02 {DEVICE}"
        curves.append(numbers_in(run(command, folder).stdout))
    assert min(curves[0][15:]) < 0.9 * min(curves[0][:5])
    assert curves[1] == pytest.approx(curves[0], rel=2e-5)


@pytest.mark.slow
def test_the_aoti_example_gives_pythons_loss_in_cpp(folder):
    python, cpp = numbers_in(run(EXAMPLES["aoti"], folder, DEVICE=DEVICE, **IN_CHECKOUT).stdout)
    assert cpp == pytest.approx(python, rel=1e-5)


class EveryOperator(torch.nn.Module):
    """Takes the tensors of each operator's example, one after the other."""

    def __init__(self):
        super().__init__()
        self.calls = {op: op.example() for op in OPERATORS}

    def forward(self, *tensors):
        given = iter(tensors)
        return [
            calls.total(op(**call | {name: next(given) for name in calls.tensors(call)}))
            for op, call in self.calls.items()
        ]

    @staticmethod
    def inputs(rows):
        examples = (op.example(DEVICE, rows) for op in OPERATORS)
        return tuple(x for call in examples for x in calls.tensors(call).values())


@pytest.mark.slow
def test_an_aoti_package_runs_every_operator_on_another_batch_size(folder):
    model, inputs = EveryOperator(), EveryOperator.inputs(14)
    shapes = tuple(dict.fromkeys(range(x.dim()), torch.export.Dim.AUTO) for x in inputs)
    program = torch.export.export(model, model.inputs(8), dynamic_shapes=(shapes,))
    torch._inductor.aoti_compile_and_package(program, package_path=str(folder / "model.pt2"))
    torch.save(tuple(x.cpu() for x in inputs), folder / "inputs.pt")
    done = run(f"build/export_examples/lossops_run_aoti model.pt2 inputs.pt {DEVICE}", folder)
    assert numbers_in(done.stdout) == pytest.approx([x.item() for x in model(*inputs)], rel=1e-5)


@pytest.mark.slow
def test_fine_tuning_follows_the_models_own_cross_entropy(folder):
    table = run(EXAMPLES["language-model"], folder, **IN_CHECKOUT).stdout.splitlines()[1:]
    steps, poly, own = zip(*(map(float, row.split()) for row in table), strict=True)
    assert steps == (1, 2, 3, 4)
    assert poly == pytest.approx(own, rel=1e-4)
