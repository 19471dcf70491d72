"""Times the C++ trainer's step on the demo's models, from TorchScript and from a compiled step."""

import argparse
import itertools
import statistics
import tempfile
import time
from pathlib import Path

import torch

import lossops
from export_examples.demo.all_tasks import make_tasks
from export_examples.demo.task import Task
from export_examples.demo.training import run_trainer
from lossops import torchscript
from lossops.aoti import compile_step

TRAINER = Path(lossops.library_path()).parent / "export_examples/lossops_train"
STEPS = 200
ROUNDS = 3


def seconds_per_step(task: Task, model: Path, device: str) -> float:
    """The median time between two of the trainer's lines, each of which waits for the device."""
    files = [model, model.with_name("data.pt"), model.with_name("trained.pt")]
    times = [time.perf_counter() for _ in run_trainer(task, TRAINER, files, STEPS, device)]
    return statistics.median(later - earlier for earlier, later in itertools.pairwise(times))


def print_row(task: Task, folder: Path, device: str) -> None:
    scripted, compiled = folder / "model.pt", folder / "model.pt2"
    model = task.model.to(device)
    torch.save(task.training, folder / "data.pt")
    torchscript.script(model).save(str(scripted))
    start = time.perf_counter()
    compile_step(model, [x[: task.batch_size].to(device) for x in task.training], compiled)
    compiling = time.perf_counter() - start
    rounds = [
        [1e3 * seconds_per_step(task, file, device) for file in (scripted, compiled)]
        for _ in range(ROUNDS)
    ]
    script_ms, compiled_ms = map(statistics.median, zip(*rounds, strict=True))
    print(f"| {task.name} | {script_ms:.2f} | {compiled_ms:.2f} | {compiling:.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cpp_trainer", description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    device = parser.parse_args().device
    torch.manual_seed(0)
    print("| Model | TorchScript, ms | Compiled step, ms | Compiling, s |\n|---|---|---|---|")
    for task in make_tasks():
        with tempfile.TemporaryDirectory() as folder:
            print_row(task, Path(folder), device)


if __name__ == "__main__":
    main()
