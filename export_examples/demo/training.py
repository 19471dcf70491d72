"""Trains a task's scripted model in Python, and hands it to the C++ trainer."""

import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch.jit import ScriptModule

from export_examples.demo.task import Task
from lossops import torchscript

STEPS_PER_REPORT = 100


@dataclass(frozen=True)
class Outcome:
    task: Task
    model: ScriptModule  # as the C++ trainer saved it
    losses: list[float]  # of every step, Python's first
    quality: dict[str, float]  # held-out, at each stage


def _report_progress(trainer: str, losses: list[float], steps: int) -> None:
    if len(losses) % STEPS_PER_REPORT == 0 or len(losses) == steps:
        print(f"  {trainer:<6} step {len(losses):>4}/{steps}  loss {losses[-1]:.4f}", flush=True)


def _measure(task: Task, model: ScriptModule, device: torch.device) -> float:
    model.eval()
    with torch.no_grad():
        return model.quality(*(tensor.to(device) for tensor in task.held_out)).item()


def _train_in_python(task: Task, model: ScriptModule, device: torch.device) -> list[float]:
    data = [tensor.to(device) for tensor in task.training]
    optimizer = torch.optim.Adam(model.parameters(), task.learning_rate)
    model.train()
    losses = []
    for _ in range(task.python_steps):
        rows = torch.randint(len(data[0]), (task.batch_size,), device=device)
        loss = model(*(tensor[rows] for tensor in data))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        _report_progress("Python", losses, task.python_steps)
    return losses


def run_trainer(
    task: Task, trainer: Path, files: list[Path], steps: int, device: torch.device | str
) -> Iterator[float]:
    """Yields each step's loss as the C++ trainer prints it."""
    settings = [steps, task.batch_size, task.learning_rate, device]
    command = [str(argument) for argument in (trainer, *files, *settings)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or ():
            yield float(line.split()[-1])
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, command)


def _train_in_cpp(
    task: Task, trainer: Path, files: list[Path], device: torch.device
) -> list[float]:
    losses = []
    for loss in run_trainer(task, trainer, files, task.cpp_steps, device):
        losses.append(loss)
        _report_progress("C++", losses, task.cpp_steps)
    return losses


def train(task: Task, trainer: Path, folder: Path, device: torch.device) -> Outcome:
    saved, data, trained = (folder / f"{task.name}{end}.pt" for end in ("", "_data", "_trained"))
    model = torchscript.script(task.model.to(device))
    quality = {"untrained": _measure(task, model, device)}

    losses = _train_in_python(task, model, device)
    quality["after Python"] = _measure(task, model, device)
    model.save(str(saved))
    torch.save(task.training, data)

    losses += _train_in_cpp(task, trainer, [saved, data, trained], device)
    model = torchscript.load(trained, map_location=device)
    quality["after C++"] = _measure(task, model, device)
    return Outcome(task, model, losses, quality)
