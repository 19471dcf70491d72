"""The programs in export_examples."""

import json

import pytest
import torch
from deployment import BUILD, DEVICE, EXAMPLES, IN_CHECKOUT, ROOT, numbers_in, run
from table import OPERATORS

from export_examples.finetune_language_model import next_token_loss
from lossops import torchscript


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "build").symlink_to(BUILD)
    return tmp_path


def test_the_demo_reaches_its_quality(folder):
    run("python -m export_examples.demo --output .", folder, **IN_CHECKOUT)
    quality = json.loads((folder / "quality.json").read_text())
    for name, least in {"classifier": 0.95, "embedding": 0.95, "detector": 0.90}.items():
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


def test_an_aoti_package_gives_pythons_losses_in_cpp(folder):
    losses = numbers_in(run(EXAMPLES["aoti"], folder, DEVICE=DEVICE, **IN_CHECKOUT).stdout)
    assert len(losses) == 2 * len(OPERATORS)
    assert losses[len(OPERATORS) :] == pytest.approx(losses[: len(OPERATORS)], rel=1e-5)


def test_fine_tuning_follows_the_models_own_cross_entropy(folder):
    table = run(EXAMPLES["language-model"], folder, **IN_CHECKOUT).stdout.splitlines()[1:]
    steps, poly, own = zip(*(map(float, row.split()) for row in table), strict=True)
    assert steps == (1, 2, 3, 4)
    assert poly == pytest.approx(own, rel=1e-4)


def test_shifted_logits_are_not_copied():
    logits, tokens = torch.randn(4, 32, 50257), torch.randint(50257, (4, 32))
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        next_token_loss(logits.requires_grad_(), tokens, epsilon=1.0)
    allocated = sum(max(event.self_cpu_memory_usage, 0) for event in profile.events())
    gradient = logits[:, :-1].nbytes  # The example's hint has forward write it.
    assert 0 < allocated - gradient < logits.nbytes / 100


def test_every_block_of_the_deployment_page_is_used_by_a_test():
    tests = "".join(path.read_text() for path in (ROOT / "tests/deploy").glob("test_*.py"))
    assert [name for name in EXAMPLES if not name or f'"{name}"' not in tests] == []
