"""Compiles a model with every operator ahead of time, for lossops_run_aoti to run from C++."""

import argparse
from pathlib import Path

import torch
import torch._inductor
from torch import Tensor, nn

import lossops

FEATURES = 16


class Losses(nn.Module):
    """Scores one linear layer's output under each loss."""

    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(FEATURES, FEATURES)

    def forward(self, inputs: Tensor, goals: Tensor) -> tuple[Tensor, ...]:
        outputs, signs = self.layer(inputs), goals.sign()
        maps, goal_maps = outputs.view(-1, 1, 4, 4), goals.view(-1, 1, 4, 4)
        centres = goal_maps > 1
        pairs, labels = outputs.view(-1, 2, 2, 4), goals.argmax(1)
        cells, boxes = labels.unsqueeze(1) % 8, goals[:, None, :4].sigmoid().cumsum(2)
        return (
            lossops.triplet_margin_loss(outputs, goals, inputs),
            lossops.margin_ranking_loss(outputs, inputs, signs),
            lossops.hinge_embedding_loss(outputs, signs),
            lossops.poly_loss(outputs, labels),
            lossops.centernet_loss(
                maps, centres.float(), maps, goal_maps, maps, goal_maps, centres, from_logits=True
            ),
            lossops.contrastive_loss(outputs, inputs, signs[:, 0]),
            lossops.logistic_ranking_loss(outputs, inputs),
            lossops.batch_triplet_loss(outputs, labels % 3),
            lossops.gaussian_focal_loss(maps, centres.float(), from_logits=True),
            lossops.indexed_l1_loss(pairs, cells, boxes[..., :2]),
            lossops.poly_focal_loss(maps, centres),
            lossops.centernet_targets(boxes, cells % 2, 2, 2, 4)[0].mean(),
            lossops.centernet_box_loss(pairs, pairs, pairs, boxes, cells % 2)[0],
            lossops.heatmap_peaks(maps, 3, from_logits=True)[0].mean(),
            lossops.centernet_decode(pairs, pairs, pairs, 3)[0].mean(),
        )


def random_batch(size: int, device: torch.device) -> tuple[Tensor, ...]:
    return tuple(torch.randn(size, FEATURES, device=device) for _ in range(2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="receives model.pt2 and inputs.pt")
    parser.add_argument("--device", type=torch.device, default="cpu")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)

    torch.manual_seed(0)
    model = Losses().to(arguments.device)
    rows = {0: torch.export.Dim("batch")}
    program = torch.export.export(
        model, random_batch(8, arguments.device), dynamic_shapes=(rows, rows)
    )
    package = str(arguments.folder / "model.pt2")
    torch._inductor.aoti_compile_and_package(program, package_path=package)

    # Another batch size than the one exported. The C++ program should print the same losses.
    inputs = random_batch(21, arguments.device)
    torch.save(tuple(tensor.cpu() for tensor in inputs), arguments.folder / "inputs.pt")
    for loss in model(*inputs):
        print(f"loss {loss.item():.9g}")


if __name__ == "__main__":
    main()
