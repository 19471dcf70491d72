"""Trains four models of digits and a language model: first in Python, then in C++."""

import argparse
import json
import random
import warnings
from pathlib import Path

import torch

import lossops
from export_examples.demo import digits, language_model, picture
from export_examples.demo.all_tasks import make_tasks
from export_examples.demo.training import Outcome, train


def parse_arguments() -> argparse.Namespace:
    build = Path(lossops.library_path()).parent
    has_cuda = torch.cuda.is_available() and bool(lossops.build_info.cuda)
    parser = argparse.ArgumentParser(prog="python -m export_examples.demo", description=__doc__)
    parser.add_argument("--output", type=Path, default=build / "demo", help="folder for results")
    parser.add_argument("--trainer", type=Path, default=build / "export_examples/lossops_train")
    parser.add_argument("--device", type=torch.device, default="cuda" if has_cuda else "cpu")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if not arguments.trainer.is_file():
        parser.error(f"the C++ trainer {arguments.trainer} does not exist; `make demo` builds it")
    return arguments


def print_quality(outcomes: list[Outcome]) -> None:
    print(f"\n{'Held-out quality':<45}", *(f"{stage:>13}" for stage in outcomes[0].quality))
    for outcome in outcomes:
        title = f"{outcome.task.name}: {outcome.task.quality_name}"
        print(f"{title:<45}", *(f"{share:>13.1%}" for share in outcome.quality.values()))


def main() -> None:
    arguments = parse_arguments()
    # The demo uses TorchScript on purpose, as it needs no minutes of compiling.
    warnings.filterwarnings("ignore", r"`torch\.jit\.\w+` is (deprecated|not supported)")
    folder = arguments.output
    folder.mkdir(parents=True, exist_ok=True)
    random.seed(arguments.seed)
    torch.manual_seed(arguments.seed)
    print(f"{digits.CREDIT}\n{language_model.CREDIT}\nTraining on {arguments.device}")

    outcomes = {}
    for task in make_tasks():
        print(f"\n{task.name} ({task.losses})", flush=True)
        outcomes[task.name] = train(task, arguments.trainer.resolve(), folder, arguments.device)

    print_quality(list(outcomes.values()))
    quality = {name: outcome.quality for name, outcome in outcomes.items()}
    (folder / "quality.json").write_text(json.dumps(quality, indent=2) + "\n")
    picture.draw(outcomes, folder / "demo.png")
    print(f"\nLoss curves, detections and masks: {folder / 'demo.png'}")


if __name__ == "__main__":
    main()
