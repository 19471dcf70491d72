import math
from dataclasses import dataclass, replace
from itertools import product

import torch
import torch.nn.functional as F
from harness import calls, layouts
from harness.accuracy import RELATIVE

from table._row import Bad, Operator, near_zero

MININGS = ("hard", "semihard", "all")
DISTANCES = ("euclidean", "squared", "cosine")
#: The reference holds every triplet, so the forms that are compared with it have few rows.
MOST_ROWS = 48
#: Rows times references times columns, in the forms that meet no reference.
MOST_WORK = 2**27
MEBIBYTE = 2**20


def _root(square):
    smooth = (square > 0) & square.isfinite()
    return torch.where(smooth, torch.where(smooth, square, 1).sqrt(), square.detach())


def _distance(x, y, kind):
    if kind != "cosine":
        square = (x - y).square().sum(-1)
        return square if kind == "squared" else _root(square)
    if x.shape[-1] == 1:  # Only a sign is left, and autograd would find rounding errors.
        x, y = (z.detach() + 0 * z.nan_to_num(0, 0, 0) for z in (x, y))
    lengths = [_root(z.square().sum(-1, keepdim=True)) for z in (x, y)]
    x, y = (z / torch.where(n == 0, 1, n) for z, n in zip((x, y), lengths, strict=True))
    apart = (x - y).square().sum(-1) / 2  # 1 - cosine, without the cancellation
    has_zero = ((lengths[0] == 0) | (lengths[1] == 0)).squeeze(-1)
    return torch.where(has_zero & ~apart.isnan(), 1, apart)


@dataclass
class Batch:
    """The operator's arguments, and what follows from them."""

    embeddings: torch.Tensor
    labels: torch.Tensor
    margin: float = 1.0
    mining: str = "hard"
    distance: str = "euclidean"
    soft: bool = False
    ref_embeddings: torch.Tensor | None = None
    ref_labels: torch.Tensor | None = None
    ref_offset: int = -1

    def __post_init__(self):
        if self.ref_embeddings is None:
            self.ref_embeddings, self.ref_labels, self.ref_offset = self.embeddings, self.labels, 0
        self.positive = self.labels.long()[:, None] == self.ref_labels.long()
        self.negative = ~self.positive
        if self.ref_offset >= 0:
            self.positive.diagonal(self.ref_offset).fill_(False)
        self.positive &= self.negative.any(1, keepdim=True)
        self.negative &= self.positive.any(1, keepdim=True)
        self.distances = self.table(self.embeddings.detach(), self.ref_embeddings.detach())

    def table(self, anchors, references):
        parts = anchors.split(max(1, 2**24 // max(1, references.numel())))
        return torch.cat([_distance(x[:, None], references, self.distance) for x in parts])

    def farthest(self, anchors, among):
        return torch.where(among, self.distances[anchors], -1).argmax(1)

    def nearest(self, anchors, among):
        return torch.where(among, self.distances[anchors].clamp(max=1e300), math.inf).argmin(1)

    def pairs(self):
        """The anchors and positives that have triplets."""
        if self.mining != "hard":
            return self.positive.nonzero(as_tuple=True)
        (anchors,) = self.positive.any(1).nonzero(as_tuple=True)
        return anchors, self.farthest(anchors, self.positive[anchors])

    def triplets(self):
        """The distances to the positive and to the negative, of each."""
        anchors, positives = self.pairs()
        among = self.negative[anchors]
        if self.mining == "all":
            table = self.table(self.embeddings, self.ref_embeddings)
            return table[anchors, positives, None].expand_as(among)[among], table[anchors][among]
        negatives = self.nearest(anchors, among)
        if self.mining == "semihard":
            beyond = among & (self.distances[anchors] > self.distances[anchors, positives, None])
            negatives = torch.where(
                beyond.any(1), self.nearest(anchors, beyond), self.farthest(anchors, among)
            )
        x, y = self.embeddings[anchors], self.ref_embeddings
        return (_distance(x, y[chosen], self.distance) for chosen in (positives, negatives))

    def is_doubtful(self):
        """Whether a choice of triplets, or the side of a kink, is within float32 rounding."""

        def close(first, second):
            scale = first.abs() + second.abs()
            if self.distance == "cosine":  # Unit vectors are themselves rounded.
                scale = scale + scale.sqrt()
            return (near_zero(first - second, scale / 2) & (first != second)).any()

        near, far = self.triplets()
        doubtful = not self.soft and close(near + self.margin, far)
        if self.mining != "all":
            rows = self.distances[self.pairs()[0]]
            doubtful = doubtful or close(rows, near[:, None]) or close(rows, far[:, None])
        return bool(doubtful)


def reference(**call):
    batch = Batch(**call)
    if not batch.positive.any():
        return batch.embeddings[:0].sum() + batch.ref_embeddings[:0].sum()
    near, far = batch.triplets()
    excess = near - far + batch.margin
    costs = F.softplus(excess, threshold=700) if batch.soft else excess.relu()
    count = (costs > 0).sum() if batch.mining == "all" and not batch.soft else len(costs)
    has_nan = batch.distances[batch.positive | batch.negative].isnan().any()
    return costs.sum() / torch.as_tensor(count).clamp(min=1) * torch.where(has_nan, math.nan, 1)


def subtracted(**call):
    batch = Batch(**call)
    if not batch.positive.any():
        return batch.distances.new_zeros(())
    near, far = batch.triplets()
    sizes = (near + far + abs(batch.margin)).nan_to_num(posinf=0)
    # Other losses than "hard" jump at a tie, by up to what one pair's triplets are worth.
    jumps = batch.mining != "hard" and batch.is_doubtful()
    return sizes.mean() * (1 + jumps / RELATIVE[torch.float32] / batch.positive.sum())


def kinks(**call):
    """One triplet more or less changes the divisor, and so every gradient."""
    batch = Batch(**call)
    doubtful = bool(batch.positive.any()) and batch.is_doubtful()
    # Against references that are all one point, soft gradients cancel, leaving their rounding.
    doubtful |= batch.soft and bool((batch.ref_embeddings == batch.ref_embeddings[:1]).all())
    return torch.tensor(doubtful, device=batch.labels.device)


def spare_bytes(call):
    """The scratch that docs/embeddings.md allows: tiles of pairs, and copies of the embeddings."""
    sides = [call["embeddings"], call.get("ref_embeddings", call["embeddings"])]
    elements = sum(side.numel() for side in sides)
    sums_pairs = call.get("mining", "hard") != "hard"
    copies = (call.get("distance") == "cosine") * 2 + sums_pairs
    # A GPU splits a small tile, or a sum of pulls, into as many as 64 partial sums.
    partial_sums = 4 * 64 * len(sides[0]) * len(sides[1])
    tiles = (24 if sums_pairs else 8) * MEBIBYTE
    if sides[0].is_cuda:
        tiles = (2 * 128 + 8 + 2 * 64 if sums_pairs else 128) * MEBIBYTE + 2 * elements
    return 4 * copies * elements + min(partial_sums, tiles)


def _labels(rows):
    return torch.randperm(rows) % max(2, rows // 4)


def _call(rows, width, **options):
    return {"embeddings": torch.randn(rows, width), "labels": _labels(rows)} | options


def _with_references(rows, width, **options):
    call = _call(rows, width, **options)
    labels = torch.cat([torch.tensor([0, 1]), call["labels"], torch.tensor([-5])])
    return call | {"ref_embeddings": torch.randn(len(labels), width), "ref_labels": labels}


def _forms(most_rows):
    """`most_rows` maps a width to the largest batch."""

    def form(make, **options):
        return lambda rows, width: make(min(rows, most_rows(width)), width, **options)

    return {
        "hard": form(_call),
        "hard_bank": form(_with_references, ref_offset=2),
        "semihard": form(_call, mining="semihard", distance="squared", margin=3.3),
        "all_soft": form(_with_references, mining="all", distance="cosine", soft=True),
        "all": form(_call, mining="all", margin=0.3),
    }


def edge_cases():
    for mining in MININGS:
        for shape in [(0, 3), (1, 3), (4, 0)]:
            yield _call(*shape, mining=mining)
        nothing = {"ref_embeddings": torch.randn(0, 3), "ref_labels": _labels(0)}
        yield _call(4, 3, mining=mining) | nothing
        yield _with_references(0, 3, mining=mining)
    yield _call(4, 0, distance="cosine")
    yield _call(9, 3, margin=-0.25, labels=_labels(9).to(torch.uint8))
    yield _with_references(9, 3, margin=0.0, soft=True, labels=_labels(9).int())


def extremes(multiprocessors):
    def batch(rows, width, classes):
        return {"embeddings": torch.randn(rows, width), "labels": torch.arange(rows) % classes}

    def bank(*sizes):
        return {f"ref_{name}": value for name, value in batch(*sizes).items()}

    for mining, dtype in product(MININGS, (torch.float32, torch.float64)):
        several_patches = batch(131, 70, 20) | {"mining": mining}
        sorted_in_turns = batch(3, 8, 2) | bank(4300, 8, 2) | {"mining": mining}
        for call in (several_patches, sorted_in_turns):
            yield calls.cast(call, dtype)
    yield batch(4100, 3, 1) | bank(5, 3, 2)  # Every anchor pulls at the same references.

    rows = 251 * math.isqrt(multiprocessors + 1) + 256
    prefiltered = batch(rows, 64, 30)
    yield prefiltered
    yield calls.cast(prefiltered | bank(rows, 64, 30), torch.bfloat16) | {"distance": "cosine"}
    yield calls.place(prefiltered, layouts.transposed)
    yield prefiltered | {"embeddings": torch.ones(rows, 64)}  # The prefilter gives up on ties.
    # Against this many references the tuned path stores no products.
    yield batch(max(multiprocessors * 35, 129), 40, 30) | bank(3001, 40, 30)
    # So few anchors are scored while the references are rounded, and searched for in parts.
    few_anchors = batch(min(5 * multiprocessors, 101), 88, 30)
    few_anchors |= bank(max(multiprocessors * 460, 33_001), 88, 30)
    yield calls.cast(few_anchors, torch.bfloat16)
    few_anchors["ref_embeddings"][16_000:] = 1000  # The ties take a second try.
    yield few_anchors


def bad_inputs():
    yield Bad("mining", ValueError, "(?=.*hard)(?=.*semihard)(?=.*all)", {"mining": "easy"})
    yield Bad("distance", ValueError, "(?=.*euclidean)(?=.*cosine)", {"distance": "l1"})
    for margin in (math.nan, math.inf):
        yield Bad(f"margin {margin}", ValueError, "margin", {"margin": margin})
    for shape in [(6,), (6, 5, 1)]:
        yield Bad(
            f"embeddings {shape}", RuntimeError, "embeddings", {"embeddings": torch.ones(shape)}
        )
    for labels in (_labels(5), _labels(6)[:, None]):
        yield Bad(f"labels {list(labels.shape)}", RuntimeError, "labels", {"labels": labels})
    yield Bad("floating labels", TypeError, r"labels\.long\(\)", {"labels": torch.ones(6)})
    yield Bad("an offset into nothing", ValueError, "ref_offset", {"ref_offset": 0})

    bank = {"ref_embeddings": torch.ones(8, 5), "ref_labels": _labels(8)}
    for name, value in bank.items():
        yield Bad(f"only {name}", ValueError, f"only {name}", {name: value})
    for what, error, name, value in [
        ("narrower", RuntimeError, "ref_embeddings", torch.ones(8, 4)),
        ("flat", RuntimeError, "ref_embeddings", torch.ones(8)),
        ("integer", TypeError, "ref_embeddings", torch.ones(8, 5).long()),
        ("fewer", RuntimeError, "ref_labels", _labels(7)),
        ("floating", TypeError, "ref_labels", torch.ones(8)),
        ("negative", ValueError, "ref_offset", -2),
        ("late", RuntimeError, "ref_offset", 3),
    ]:
        yield Bad(f"{what} {name}", error, name, bank | {name: value})


class _WithOptionalPrediction(Operator):
    def result_dtype(self, call):
        names = (name for name in ("embeddings", "ref_embeddings") if name in call)
        return (
            torch.float64 if any(call[n].dtype == torch.float64 for n in names) else torch.float32
        )


ROW = _WithOptionalPrediction(
    name="batch_triplet_loss",
    reference=reference,
    predictions=("embeddings",),
    rare_gradients=("ref_embeddings",),
    forms=_forms(lambda width: MOST_ROWS),
    edge_cases=edge_cases,
    extremes=extremes,
    bad_inputs=bad_inputs,
    scale=subtracted,
    kinks=kinks,
    spare_bytes=spare_bytes,
    independent_rows=False,
    cancelled_scale=0.02,  # One anchor's pull, among the 48 of a form.
)

FULL_SIZE_ROW = replace(ROW, forms=_forms(lambda width: math.isqrt(MOST_WORK // width)))
