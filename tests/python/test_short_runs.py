"""Layouts whose innermost dimension is shorter than a vector, which the CPU walks another way."""

import pytest
import torch
from harness.accuracy import check
from table import BY_NAME, _maps


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("shape", [(1501, 2, 2), (1501, 3, 3), (700, 47, 2, 4), (7, 5, 2)])
def test_images_of_a_few_positions(shape, reduction):
    images, classes, *positions = shape
    target = torch.randint(-1, classes, (images, *positions))
    call = {"input": torch.randn(shape), "target": target, "weight": torch.rand(classes)}
    check(BY_NAME["cross_entropy"], call | {"ignore_index": -1, "reduction": reduction}, hints=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("classes", [3, 48, 49, 193])
@pytest.mark.parametrize("positions", [17, 32, 49, 80])
def test_planes_that_end_within_a_group_of_rows_or_a_tile(positions, classes, dtype):
    call = {
        "input": torch.randn(3, classes, positions, dtype=dtype),
        "target": torch.randint(-1, classes, (3, positions)),
        "weight": torch.rand(classes),
    }
    check(BY_NAME["cross_entropy"], call | {"ignore_index": -1, "reduction": "none"})


@pytest.mark.parametrize("classes", [1, 3, 7, 20])
def test_the_split_of_one_channels_last_head(classes):
    # The chunks of this map end within a line, and within a cell's channels.
    head = torch.randn(2, 61, 97, classes + 4).movedim(-1, 1)
    op = BY_NAME["centernet_box_loss"]
    call = dict(zip(op.predictions, head.split([classes, 2, 2], 1), strict=True))
    check(op, call | _maps.random_boxes((2, classes, 61, 97), 20))
