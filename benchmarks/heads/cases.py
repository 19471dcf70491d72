"""The rows, and their targets."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import torch

#: The last two are info_nce_loss, whose contestants are in `pairs.py`.
Kind = Literal["head", "one direction", "symmetric"]


class Size(NamedTuple):
    tokens: int
    width: int
    classes: int


class Limit(NamedTuple):
    """The time of `peer` over that of `baseline` should be no more than `most`."""

    peer: str
    baseline: str
    most: float


@dataclass(frozen=True)
class Head:
    group: str
    name: str
    size: Size
    #: These are in `contestants.py`. Those of other projects take part only if they are chosen.
    peers: tuple[str, ...]
    limits: tuple[Limit, ...]
    #: How many of the input and the weight need a gradient.
    gradients: int = 2
    dtype: torch.dtype = torch.bfloat16
    devices: tuple[str, ...] = ("cuda",)
    kind: Kind = "head"
    #: What lossops may take beside the gradients, if that is not the usual bound.
    most_bytes: int | None = None


MODELS = {
    "Gemma 270M": Size(8_192, 640, 262_144),
    "GPT-2": Size(16_384, 768, 50_257),
    "Qwen3 0.6B": Size(16_384, 1_024, 151_936),
    "Llama 1B": Size(16_384, 2_048, 128_256),
    "Llama 8B": Size(8_192, 4_096, 128_256),
    "Pairs": Size(32_768, 768, 32_768),
    "Faces": Size(1_024, 512, 2_000_000),
}
RIVALS = ("eager", "compile", "liger", "liger-tuned", "cce", "torch")
#: Each option's time over that of the plain call.
OPTION_LIMITS = {
    **dict.fromkeys(("epsilon", "z_loss", "bias", "weight", "label_smoothing"), 1.05),
    "softcap": 1.12,
    "chunk_size": 1.3,
}


def _no_slower(ours: str, *rivals: str) -> tuple[Limit, ...]:
    return tuple(Limit(ours, rival, 1) for rival in rivals)


def _steps() -> Iterator[Head]:
    for name, size in MODELS.items():
        limits = (Limit("lossops", "products", 1.12), *_no_slower("lossops", *RIVALS))
        if size.width >= 1_024:
            limits += (Limit("general", "products", 1.45),)
        yield Head("head", name, size, ("products", "lossops", "general", *RIVALS), limits)
    limits = (Limit("lossops", "products", 1.15), *_no_slower("lossops", "eager", "torch"))
    peers = ("products", "lossops", "eager", "torch")
    yield Head(
        "head", "float32", Size(2_048, 576, 49_152), peers, limits, 2, torch.float32, ("cpu",)
    )


def _modes(name: str) -> Iterator[Head]:
    peers = ("products", "lossops", "log_probs", "trl")
    against_trl = _no_slower("log_probs", "trl")
    trained = (Limit("log_probs", "products", 1.5), *against_trl)  # That is 1.12 of four products.
    yield Head("head-modes", f"{name}, trained", MODELS[name], peers, trained)
    for mode, gradients, most in [("frozen", 1, 1.12), ("no_grad", 0, 1.15)]:
        limits = (
            *(Limit(ours, "products", most) for ours in ("lossops", "log_probs")),
            *against_trl,
        )
        yield Head("head-modes", f"{name}, {mode}", MODELS[name], peers, limits, gradients)


def _pairs_row(pairs: int, kind: Kind, peers: tuple[str, ...], *limits: Limit) -> Head:
    size, peers = Size(pairs, 768, pairs), ("products", "lossops", *peers)
    return Head("info-nce", f"{pairs:,} pairs, {kind}", size, peers, limits, kind=kind)


def _pairs() -> Iterator[Head]:
    masked, peers = Limit("key_ids", "lossops", 1.1), ("key_ids", "eager", "compile")
    yield _pairs_row(32_768, "one direction", peers, Limit("lossops", "products", 1.15), masked)
    faster = Limit("lossops", "compile", 1 / 1.1)
    yield replace(_pairs_row(32_768, "symmetric", peers, faster, masked), most_bytes=10**9)
    yield replace(_pairs_row(262_144, "one direction", ("symmetric",)), most_bytes=4 * 10**9)
    level = Limit("lossops", "eager", 1)
    for kind in ("one direction", "symmetric"):
        yield _pairs_row(256, kind, ("eager",), level)
        for pairs in (256, 4_096):
            row = _pairs_row(pairs, kind, ("eager",), level)
            yield replace(row, dtype=torch.float32, devices=("cpu",))


def cases() -> Iterator[Head]:
    yield from _steps()
    yield from _pairs()
    for name in ("Qwen3 0.6B", "Llama 8B"):
        yield from _modes(name)
    for name in ("Gemma 270M", "Llama 1B"):
        limits = tuple(Limit(option, "lossops", most) for option, most in OPTION_LIMITS.items())
        yield Head(
            "head-options", name, MODELS[name], ("products", "lossops", *OPTION_LIMITS), limits
        )
    few_rows = [Size(tokens, 2_048, 128_256) for tokens in (1, 16, 256)]
    for size in [*few_rows, *(Size(16_384, 768, classes) for classes in (10, 100, 1_000))]:
        name, limits = " x ".join(map(str, size)), _no_slower("lossops", "eager")
        yield Head("head-small", name, size, ("products", "lossops", "eager"), limits)
