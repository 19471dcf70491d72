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
    channels_last,
    dense,
    matrix_layouts,
)


def plain(logits: Tensor, labels: Tensor) -> Tensor:
    entropy = F.cross_entropy(logits.float(), labels, reduction="none")
    return (entropy + 1 - torch.exp(-entropy)).mean()


def by_logsumexp(logits: Tensor, labels: Tensor) -> Tensor:
    wide = logits.float()
    entropy = wide.logsumexp(1) - wide.gather(1, labels.unsqueeze(1)).squeeze(1)
    return (entropy + 1 - torch.exp(-entropy)).mean()


def plain_soft(logits: Tensor, target: Tensor) -> Tensor:
    log_p = logits.float().log_softmax(1)
    return (target * (1 - log_p.exp() - log_p)).sum(1).mean()


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.float(), labels)


def make(shape: tuple[int, ...], dtype: torch.dtype, rows: int, layout: Function = dense) -> Inputs:
    return [layout(rows, *shape, dtype=dtype), torch.randint(shape[0], (rows, *shape[1:]))]


def make_mixup(rows: int) -> Inputs:
    target, share = torch.zeros(rows, 1000), torch.rand(rows, 1)
    for part in (share, 1 - share):
        target.scatter_add_(1, torch.randint(1000, (rows, 1)), part)
    return [torch.randn(rows, 1000, dtype=torch.bfloat16), target]


def make_soft(classes: int, rows: int) -> Inputs:
    return [torch.randn(rows, classes), torch.randn(rows, classes).softmax(1)]


def large(name: str, batch: int, shape: tuple[int, ...], tag: str) -> Case:
    return Case(
        group="large",
        name=f"poly {name} {tag}",
        operator="poly_loss",
        make=partial(make, shape, TYPES[tag]),
        batch=batch,
        plain=plain,
        alternatives=(by_logsumexp,),
        wanted=(0,),
        spare_bytes=lambda inputs: 16 * inputs[0].numel() // inputs[0].shape[1],
        floor_target=0.9 if tag == "f32" else 0.85,
    )


def sweeps(base: Case, tag: str) -> Iterator[Case]:
    dtype = TYPES[tag]

    def point(name: str, *shape: int, layout: Function = dense, floor: bool = True) -> Case:
        row_bytes = (shape[0] * dtype.itemsize + 8) * torch.Size(shape[1:]).numel()
        return base.swept(name, partial(make, shape, dtype, layout=layout), row_bytes, floor)

    for classes in around_powers_of_two(262_144):
        yield point(f"poly classes {tag} @ {classes}", classes)
    for rows in (4, 16, 64):
        yield point(f"poly few rows {tag} @ {rows}", SWEEP_BYTES // (dtype.itemsize * rows) - 8)
    for layout, floor in matrix_layouts():
        for classes in (32, 32_000):
            name = f"poly layout {tag} @ {layout.__name__}-{classes}"
            yield point(name, classes, layout=layout, floor=floor)
    for classes in (2, 19, 150):
        yield point(f"poly planar {tag} @ {classes}", classes, 128, 128)
        yield point(
            f"poly channels-last {tag} @ {classes}", classes, 128, 128, layout=channels_last
        )
    for shape in [(2, 2), (3, 7, 7)]:
        yield point(f"poly small planes {tag} @ {'x'.join(map(str, shape))}", *shape, floor=False)


def other_gradients(base: Case) -> Iterator[Case]:
    """Gradients other than those of the logits by plain backward, against F.cross_entropy's."""
    labels = replace(
        base,
        group="gradients",
        make=partial(make, (49_152,), torch.float32),
        batch=256,
        shrinks=False,
        operator="cross_entropy",
        plain=cross_entropy,
        alternatives=(),
        floor_target=None,
        goals={"eager": 0.5},
    )
    soft = replace(labels, make=partial(make_soft, 49_152))
    yield replace(soft, name="soft targets with a gradient", wanted=(0, 1))
    yield replace(soft, name="func.grad, soft targets", transformed=True)
    yield replace(labels, name="func.grad, labels", transformed=True)


def cases() -> Iterator[Case]:
    vocabularies = [
        large("32000", 16_384, (32_000,), "f32"),
        large("128256", 8_192, (128_256,), "bf16"),
        large("50257", 16_384, (50_257,), "bf16"),
    ]
    base = vocabularies[0]
    yield from vocabularies
    yield large("10", 4_194_304, (10,), "f32")
    yield large("segmentation", 16, (19, 512, 1024), "bf16")
    mixup = large("mixup", 131_072, (1000,), "bf16")
    yield replace(mixup, make=make_mixup, plain=plain_soft, alternatives=())
    yield base.tenfold()
    yield from other_gradients(base)
    for shape, batch in [((2, 2), 2**18), ((3, 17), 2**15), ((3, 7, 7), 2**14)]:
        name = f"poly {'x'.join(map(str, shape))}"
        yield base.awkward(name, partial(make, shape, torch.float32), batch)
    yield base.small("poly", partial(make, (1000,), torch.float32), 256)
    for case in vocabularies:
        yield replace(
            case,
            group="entropy",
            name=case.name.replace("poly", "cross-entropy"),
            operator="cross_entropy",
            plain=cross_entropy,
            alternatives=(),
        )
    for tag in TYPES:
        yield from sweeps(base, tag)
