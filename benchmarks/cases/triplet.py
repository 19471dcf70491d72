from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.case import (
    SWEEP_BYTES,
    TYPES,
    Case,
    Function,
    Inputs,
    around_powers_of_two,
    dense,
    matrix_layouts,
)


def plain(anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    return F.triplet_margin_loss(anchor.float(), positive.float(), negative.float())


def make(width: int, dtype: torch.dtype, rows: int, layout: Function = dense) -> Inputs:
    return [layout(rows, width, dtype=dtype) for _ in range(3)]


def cases() -> Iterator[Case]:
    base = Case(
        group="large",
        name="triplet 512 f32",
        operator="triplet_margin_loss",
        make=partial(make, 512, torch.float32),
        batch=262_144,
        plain=plain,
        wanted=(0, 1, 2),
        spare_bytes=lambda inputs: 16 * len(inputs[0]),
        subtracted=lambda inputs: (2 * inputs[0].shape[1]) ** 0.5,
    )
    yield base
    yield base.tenfold()
    yield replace(base, name="triplet 768 bf16", make=partial(make, 768, torch.bfloat16))
    yield base.small("triplet", partial(make, 128, torch.float32), 32)
    for width in (1, 2, 3):
        yield base.awkward(f"triplet width {width}", partial(make, width, torch.float32), 2**19)
    for tag, dtype in TYPES.items():
        size = 3 * dtype.itemsize
        for width in around_powers_of_two(65_536):
            name = f"triplet width {tag} @ {width}"
            yield base.swept(name, partial(make, width, dtype), size * width)
        for rows in (4, 16, 64):
            width = SWEEP_BYTES // (size * rows)
            name = f"triplet few rows {tag} @ {rows}"
            yield base.swept(name, partial(make, width, dtype), size * width)
        for layout, floor in matrix_layouts():
            for width in (32, 512):
                name = f"triplet layout {tag} @ {layout.__name__}-{width}"
                maker = partial(make, width, dtype, layout=layout)
                yield base.swept(name, maker, size * width, floor)
