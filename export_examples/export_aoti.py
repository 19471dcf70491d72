"""Compiles a model and its loss ahead of time, for lossops_run_aoti to run from C++."""

import argparse
from pathlib import Path

import torch
import torch._inductor
from torch import Tensor, nn

import lossops

FEATURES = 16
CLASSES = 10


class Scorer(nn.Module):
    """Scores a linear classifier on a labelled batch."""

    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(FEATURES, CLASSES)

    def forward(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return lossops.poly_loss(self.layer(inputs), labels)


def random_batch(size: int, device: torch.device) -> tuple[Tensor, ...]:
    inputs = torch.randn(size, FEATURES, device=device)
    return inputs, torch.randint(CLASSES, (size,), device=device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="receives model.pt2 and inputs.pt")
    parser.add_argument("--device", type=torch.device, default="cpu")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(0)
    model = Scorer().to(arguments.device)
    rows = {0: torch.export.Dim("batch")}
    program = torch.export.export(
        model, random_batch(8, arguments.device), dynamic_shapes=(rows, rows)
    )
    package = str(arguments.folder / "model.pt2")
    torch._inductor.aoti_compile_and_package(program, package_path=package)

    # Another batch size than the one exported. The C++ program should print the same loss.
    inputs = random_batch(21, arguments.device)
    torch.save(tuple(tensor.cpu() for tensor in inputs), arguments.folder / "inputs.pt")
    print(f"loss {model(*inputs).item():.9g}")


if __name__ == "__main__":
    main()
