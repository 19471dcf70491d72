"""Packages from lossops.aoti.compile_step, as the C++ trainer runs them."""

import copy
import hashlib
import random

import pytest
import torch
from deployment import (
    BUILD,
    DEVICE,
    EXAMPLES,
    IN_CHECKOUT,
    MINOR_VERSION,
    numbers_in,
    run,
    write_examples,
)
from harness import calls
from table import OPERATORS
from torch import nn

import lossops
from export_examples.demo.all_tasks import make_tasks
from lossops.aoti import compile_step

TRAINER = BUILD / "export_examples/lossops_train"
STEPS = 20


def train_in_cpp(folder, batch_size, learning_rate=0.01, model="model.pt2", device=DEVICE, **how):
    arguments = f"{model} data.pt weights.pt {STEPS} {batch_size} {learning_rate} {device}"
    return run(f"'{TRAINER}' {arguments}", folder, **how)


def train_eagerly(model, data, batch_size, learning_rate):
    """Draws the trainer's batches, and follows its schedule."""
    torch.manual_seed(0)
    optimizer = torch.optim.Adam(model.parameters())
    losses = []
    for step in range(STEPS):
        warm_up = min(1, (step + 1) / 20)
        optimizer.param_groups[0]["lr"] = learning_rate * warm_up * (1 - step / STEPS)
        rows = torch.randint(len(data[0]), (batch_size,), device=DEVICE)
        loss = model(*(x.to(DEVICE)[rows] for x in data))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def trained_copy(model, folder):
    trained = copy.deepcopy(model)
    trained.load_state_dict(dict(torch.load(folder / "weights.pt")))
    return trained


@pytest.mark.slow
@pytest.mark.parametrize("name", ["classifier", "embedding", "detector", "segmenter", "language"])
def test_a_demo_model_follows_eagers_curve(tmp_path, monkeypatch, name):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    random.seed(0)
    torch.manual_seed(0)
    (task,) = (task for task in make_tasks() if task.name == name)
    model = task.model.to(DEVICE)
    example = [x[:24].to(DEVICE) for x in task.training]
    # The embedding draws random numbers, and Inductor's own would differ from eager's.
    compile_step(model, example, tmp_path / "model.pt2", {"fallback_random": True})
    torch.save(task.training, tmp_path / "data.pt")
    settings = task.batch_size, task.learning_rate

    curve = numbers_in(train_in_cpp(tmp_path, *settings).stdout)
    expected = train_eagerly(model, task.training, *settings)
    # Adam takes a full step on a gradient that is all rounding error, so the curves drift apart.
    assert curve[:4] == pytest.approx(expected[:4], rel=5e-5)
    assert curve == pytest.approx(expected, rel=2e-2)
    assert curve[-1] < curve[0]

    # In evaluation, the loss also depends on batch norm's buffers.
    losses = []
    for trained in (model, trained_copy(model, tmp_path)):
        torch.manual_seed(0)
        losses.append(trained.eval()(*example).item())
    assert losses[1] == pytest.approx(losses[0], rel=1e-2)


class EveryLoss(nn.Module):
    """Learns the predictions of each loss. The other tensors are constants of the graph."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.calls = {op: op.example(DEVICE) for op in OPERATORS if op.differentiable}
        self.predictions = nn.ParameterList(
            call[name] for op, call in self.calls.items() for name in op.predictions
        )

    def forward(self, scales):
        learned, total = iter(self.predictions), 0
        for op, example in self.calls.items():
            call = example | {name: next(learned) for name in op.predictions}
            total += calls.total(op(**call))
            total += op(**call, expected_grad=1.0) if op.takes_hint else 0
        return total * scales.mean()


@pytest.mark.slow
def test_every_loss_learns_as_in_eager(tmp_path):
    model, data = EveryLoss(), (torch.tensor([1.0, 1.0, 4.0]),)
    compile_step(model, [data[0].to(DEVICE)], tmp_path / "model.pt2")
    torch.save(data, tmp_path / "data.pt")
    curve = numbers_in(train_in_cpp(tmp_path, 2).stdout)
    assert curve == pytest.approx(train_eagerly(model, data, 2, 0.01), rel=2e-5)
    weights = dict(torch.load(tmp_path / "weights.pt", map_location=DEVICE))
    torch.testing.assert_close(weights, dict(model.state_dict()), rtol=0, atol=1e-3)


class AwkwardState(nn.Module):
    """Has tied, frozen, strided and unused parameters, and buffers that change in each way."""

    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(6, 6).requires_grad_(False)
        self.norm = nn.BatchNorm1d(6)
        self.first, self.tied = nn.Linear(6, 6, bias=False), nn.Linear(6, 6)
        self.frozen.weight.data = torch.randn(6, 12)[:, ::2]
        self.first.weight.data = self.first.weight.data.t()
        self.tied.weight = self.first.weight
        self.unused = nn.Parameter(torch.ones(2))
        self.register_buffer("replaced", torch.zeros(6))
        self.register_buffer("calls", torch.zeros(()), persistent=False)

    def forward(self, inputs, labels):
        self.calls += 1
        self.replaced = 0.5 * self.replaced + inputs.mean(0)
        logits = self.tied(self.norm(self.first(self.frozen(inputs))).tanh()) + self.replaced
        return lossops.poly_loss(logits * (1 + self.calls / 10), labels)


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """The model, and its package. The example has as many rows as the layers have features."""
    torch.manual_seed(0)
    model, package = AwkwardState().to(DEVICE), tmp_path_factory.mktemp("step") / "model.pt2"
    before = copy.deepcopy(model)
    compile_step(model, [x[:6].to(DEVICE) for x in awkward_data()], package)
    torch.testing.assert_close(dict(model.named_buffers()), dict(before.named_buffers()))
    return model, package.read_bytes()


def awkward_data():
    generator = torch.Generator().manual_seed(0)
    return torch.randn(50, 6, generator=generator), torch.randint(6, (50,), generator=generator)


@pytest.fixture
def folder(tmp_path, awkward):
    (tmp_path / "model.pt2").write_bytes(awkward[1])
    torch.save(awkward_data(), tmp_path / "data.pt")
    return tmp_path


def error_of(folder, batch_size=8, **how):
    done = train_in_cpp(folder, batch_size, check=False, **how)
    assert done.returncode == 1
    return done.stderr


def with_bytes_replaced(package, old, new):
    """Returns an intact package that says something else."""
    assert package.count(old.encode()) == 1
    body = package[:-40].replace(old.encode(), new.encode())
    return body + hashlib.sha1(body).hexdigest().encode()


@pytest.mark.slow
@pytest.mark.xdist_group("compiled_step")
class TestOnePackage:
    @pytest.mark.parametrize("batch_size", [3, 6, 70])
    def test_every_kind_of_state_comes_back(self, awkward, folder, batch_size):
        curve = numbers_in(train_in_cpp(folder, batch_size).stdout)
        eager = copy.deepcopy(awkward[0])
        expected = train_eagerly(eager, awkward_data(), batch_size, 0.01)
        assert curve == pytest.approx(expected, rel=1e-4)
        weights = trained_copy(awkward[0], folder).state_dict()
        torch.testing.assert_close(weights, eager.state_dict(), rtol=1e-3, atol=1e-4)

    @pytest.mark.parametrize("damage", ["one bit", "cut short", "empty"])
    def test_a_damaged_package_is_refused(self, awkward, folder, damage):
        package = bytearray(awkward[1])
        package[len(package) // 2] ^= 1
        damaged = {"one bit": package, "cut short": awkward[1][:-1000], "empty": b""}
        (folder / "model.pt2").write_bytes(damaged[damage])
        assert "lossops: model.pt2 is damaged" in error_of(folder)

    @pytest.mark.parametrize("old", [f"torch {MINOR_VERSION}", f"lossops {lossops.__version__}"])
    def test_a_package_of_another_version_is_refused(self, awkward, folder, old):
        running = f"torch {MINOR_VERSION} and lossops {lossops.__version__}"
        other = running.replace(old, old.split()[0] + " 9" + old.split()[1][1:])
        (folder / "model.pt2").write_bytes(with_bytes_replaced(awkward[1], running, other))
        message = f"model.pt2 was compiled for {other}, but this process has {running}"
        assert message in error_of(folder)

    def test_another_device_is_refused(self, folder):
        other = "cpu" if DEVICE == "cuda" else "cuda"
        assert f"compiled for {DEVICE}, but the device is {other}" in error_of(folder, device=other)

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            (lambda x, y: (x,), "a batch of 2 tensors, but got 1"),
            (lambda x, y: (x[:, :5], y), "tensor 0 of the batch to be Float [8, 6]"),
            (lambda x, y: (x, y.int()), "tensor 1 of the batch to be Long [8]"),
        ],
        ids=["count", "shape", "type"],
    )
    def test_other_data_is_refused(self, folder, change, message):
        torch.save(change(*awkward_data()), folder / "data.pt")
        assert message in error_of(folder)

    def test_a_batch_of_one_row_is_refused(self, folder):
        assert "expected a batch of at least 2" in error_of(folder, batch_size=1)


class Branching(nn.Module):
    def __init__(self, condition):
        super().__init__()
        self.scale, self.condition = nn.Parameter(torch.ones(())), condition

    def forward(self, inputs):
        return (self.scale * inputs).mean() * (2 if self.condition(inputs.shape[0]) else 3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:compile_step. the step is right only for")
@pytest.mark.parametrize(
    ("condition", "message"),
    [
        (lambda rows: rows < 10, "at least 2 and at most 9 rows, but got 11"),
        (lambda rows: rows % 2 == 0, "at least 4 and at most 4 rows, but got 11"),
    ],
    ids=["bound", "parity"],
)
def test_a_batch_that_would_take_another_branch_is_refused(tmp_path, condition, message):
    inputs = torch.ones(4, device=DEVICE)
    compile_step(Branching(condition).to(DEVICE), [inputs], tmp_path / "model.pt2")
    torch.save((inputs.cpu(),), tmp_path / "data.pt")
    assert numbers_in(train_in_cpp(tmp_path, 4).stdout)[0] == 2
    assert message in error_of(tmp_path, batch_size=11)


@pytest.mark.slow
def test_the_documented_recipe_trains_and_loads_back(tmp_path):
    (tmp_path / "build").symlink_to(BUILD)
    write_examples(tmp_path, "compile_step.py")
    done = run(EXAMPLES["train-compiled"], tmp_path, DEVICE=DEVICE, **IN_CHECKOUT)
    before, *_, after = numbers_in(done.stdout)
    assert after < 0.5 * before


class SharedGradients(nn.Module):
    """Autograd gives two parameters the same tensor, and the third a broadcast."""

    def __init__(self):
        super().__init__()
        self.first, self.second, self.summed = (nn.Parameter(torch.randn(4)) for _ in range(3))

    def forward(self, inputs, labels):
        logits = inputs[:, :4] + (self.first + self.second)
        return lossops.poly_loss(logits, labels) + self.summed.sum()


@pytest.mark.slow
def test_the_documented_trainer_clips_gradients_as_eager_does(tmp_path):
    torch.manual_seed(0)
    batch, model = (torch.randn(32, 16), torch.randint(4, (32,))), SharedGradients()
    compile_step(model, batch, tmp_path / "model.pt2")
    write_examples(tmp_path, "CMakeLists.txt")
    (tmp_path / "app.cpp").write_text(EXAMPLES["own_trainer.cpp"])
    run(f"cmake --install '{BUILD}' --prefix prefix", tmp_path)
    run(EXAMPLES["app-build"] + "\nbuild/app", tmp_path, PREFIX=tmp_path / "prefix")

    for _ in range(2):
        model.zero_grad()
        model(*batch).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        torch.optim.SGD(model.parameters(), lr=0.1).step()
    torch.testing.assert_close(trained_copy(model, tmp_path).state_dict(), model.state_dict())


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"batch": torch.ones(4, 3)}, TypeError, "batch to be a tuple of tensors"),
        ({"batch": (torch.ones(4, 3), 1)}, TypeError, r"but got \['Tensor', 'int'\]"),
        ({"batch": (torch.ones(4, 3), torch.ones(5))}, ValueError, "share their first dimension"),
        ({"model": nn.ReLU()}, ValueError, "a parameter to train"),
        ({"path": "model.pt"}, ValueError, "path to end in .pt2"),
        ({}, ValueError, "model to return a scalar, but got shape"),
    ],
)
def test_bad_arguments_are_explained(tmp_path, change, error, message):
    good = {"model": nn.Linear(3, 2), "batch": (torch.ones(4, 3),), "path": tmp_path / "model.pt2"}
    with pytest.raises(error, match=f"compile_step: expected .*{message}"):
        compile_step(**good | change)
