"""batch_triplet_loss at the sizes where its kernels change: tiles, split-K and the prefilter."""

import math
from functools import partial

import pytest
import torch
from harness import calls, layouts
from harness.accuracy import assert_same_bits
from harness.graphs import capture
from harness.heads import on_a_gpu
from harness.memory import usage
from harness.mining import (
    LOSS,
    bank,
    check,
    every_distance,
    every_mining,
    grid,
    hinge_and_soft,
    labelled,
    step,
)

EXACT = {"distance": "squared", "margin": 20.5}


@every_mining
@pytest.mark.parametrize("rows, width", [(63, 129), (65, 17), (70, 300), (193, 4), (20, 2100)])
def test_sizes_around_a_patch_match_the_reference(mining, rows, width, device):
    call = labelled(grid(rows, width, 3), rows // 5, mining=mining, **EXACT)
    check(call, device)
    check(calls.cast(call, torch.float64) | bank(grid(rows + 70, width, 3), rows // 5), device)
    check(calls.place(calls.cast(call, torch.bfloat16), layouts.transposed), device)


@pytest.mark.parametrize("mining", ["semihard", "all"])
@hinge_and_soft
@pytest.mark.parametrize("dtype, positives", [(torch.float32, 2100), (torch.float64, 1025)])
def test_more_positives_than_are_sorted_at_once(mining, soft, dtype, positives, device):
    labels = (torch.randperm(positives + 60) >= positives).long()
    call = labelled(grid(3, 8, 5), 2, mining=mining, soft=soft, **EXACT)
    call |= {"ref_embeddings": grid(len(labels), 8, 5), "ref_labels": labels}
    check(calls.cast(call, dtype), device)


@every_mining
def test_anchors_in_several_tiles_give_what_their_parts_do(mining, device):
    rows = 8000 if device == "cuda" else 1600
    call = calls.move(labelled(grid(rows, 6, 30), rows // 4, mining=mining, **EXACT), device)
    call["soft"] = True  # so that every anchor has the same weight

    def in_parts(embeddings, labels, **options):
        options |= {"ref_embeddings": embeddings, "ref_labels": labels}
        parts = zip(embeddings.chunk(4), labels.chunk(4), strict=True)
        return sum(
            LOSS(embeddings=x, labels=y, ref_offset=i * len(x), **options) / 4
            for i, (x, y) in enumerate(parts)
        )

    loss, gradient = step(call, device)
    expected, derivatives = step(calls.cast(call, torch.float64), device, in_parts)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    assert (gradient - derivatives).abs().max() <= 1e-5 * derivatives.abs().max()


@every_distance
def test_a_negative_that_every_anchor_chooses(distance, device):
    rows = 40_000 if device == "cuda" else 9000
    anchors = torch.tensor([[0.3, 0.1, 0.7]]).repeat(rows, 1)
    call = labelled(anchors, 1, distance=distance, margin=9.0) | bank(torch.randn(5, 3), 2)
    check(call, device)


def test_more_than_two_to_the_31_triplets(device):
    call = labelled(torch.ones(4096, 1), 2, mining="all", margin=0.3)
    assert LOSS(**calls.move(call, device)) == 0.3


@every_mining
def test_the_number_of_cpu_threads_changes_no_bit(mining):
    call, threads = labelled(torch.randn(300, 70), 10, mining=mining), torch.get_num_threads()
    results = []
    try:
        for count in (1, 2, 7):
            torch.set_num_threads(count)
            results.append(step(call) + step(call | {"distance": "cosine"}))
    finally:
        torch.set_num_threads(threads)
    assert_same_bits(results[1:], results[:1] * 2)


@every_mining
def test_half_inputs_are_not_widened_in_forward(mining, device):
    call = labelled(torch.randn(64, 20_000).bfloat16(), 8, mining=mining)
    call = calls.move(call, device)
    assert usage(partial(LOSS, **call), device).peak < call["embeddings"].nbytes / 2


def clusters(count, reach):
    centres = 150 * torch.randn(count, 64).sign()
    return centres[torch.arange(3000) % count] + grid(3000, 64, reach)


def with_row(points, value):
    return points.index_fill(0, torch.tensor([len(points) // 2]), value)


#: Each is large enough for the prefilter, which rules pairs out from bfloat16 products.
PREFILTERED = {
    "noise": lambda: torch.randn(2051, 130),
    "ties": lambda: grid(4100, 40, 1),
    "near ties": lambda: grid(5000, 24, 400),
    "far from the origin": lambda: 10_000 + grid(3000, 64, 200) / 64,
    "clusters": lambda: clusters(100, 20),
    "clusters too tight to see into": lambda: clusters(3, 1),
    "all equal": lambda: torch.randn(1, 64).repeat(3000, 1),
    "tiny": lambda: grid(3000, 64, 200) * 2.0**-60,
    "huge": lambda: grid(3000, 64, 200) * 2.0**50,
    "an outlier as the centre's sample": lambda: with_row(grid(3000, 64, 100), 400),
    "bfloat16": lambda: grid(3001, 67, 200).bfloat16(),
    "float16": lambda: layouts.row_strided(grid(3001, 68, 200).half()),
    "transposed": lambda: layouts.transposed(grid(3000, 64, 200)),
}


@on_a_gpu
@pytest.mark.parametrize("points", PREFILTERED)
def test_the_prefilter_chooses_what_exact_distances_do(points, path):
    embeddings = PREFILTERED[points]()
    for classes in (10, len(embeddings) // 3):
        check(labelled(embeddings, classes), path)


@on_a_gpu
def test_the_prefilter_serves_sorted_labels_that_differ_only_in_their_upper_half(path):
    check({"embeddings": grid(4001, 56, 200), "labels": torch.arange(4001) // 5 << 32}, path)


@on_a_gpu
@pytest.mark.parametrize("anchors, references", [(9, 700_001), (128, 70_001), (9000, 70_000)])
def test_the_prefilter_serves_a_large_bank(anchors, references, path):
    """The last takes the anchors in several tiles. float64 has no prefilter."""
    call = labelled(grid(anchors, 96, 100), 3000, **EXACT)
    call |= bank(grid(references, 96, 100), 3000)
    expected = step(calls.cast(call, torch.float64), path)
    torch.testing.assert_close(step(call, path), expected, check_dtype=False)


@on_a_gpu
@pytest.mark.parametrize(
    "width, reach, distance", [(20, 1, "squared"), (67, 200, "cosine"), (256, 100, "euclidean")]
)
def test_the_prefilter_serves_a_few_anchors(width, reach, distance, path):
    """They are rows of the bank. The first call has ties between the parts of a search."""
    references = bank(with_row(grid(8_000_000 // width, width, reach), 0), 900)
    anchors = {name: references[f"ref_{name}"][77:152] for name in ("embeddings", "labels")}
    call = references | anchors | {"ref_offset": 77, "distance": distance}
    check(call, path)
    check(calls.place(calls.cast(call, torch.bfloat16), layouts.transposed), path)


@on_a_gpu
@pytest.mark.parametrize("width", [256, 264])
@pytest.mark.parametrize("unused", [0.0, 300.0, math.inf, math.nan])
def test_a_few_anchors_meet_a_bank_with_unused_rows(width, unused, path):
    """The wider rows are rounded apart from their product."""
    call = labelled(grid(60, width, 100), 500, **EXACT) | bank(grid(40_000, width, 100), 500)
    call["ref_embeddings"][30_000:], call["ref_labels"][30_000:] = unused, -1
    check(call, path)


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("with_bank", [False, True])
def test_choices_that_are_sorted_give_the_gradients_of_those_that_are_not(dtype, with_bank):
    """Half of the anchors have too few pairs for the sort."""
    call = labelled(grid(24_000, 40, 100), 6000, **EXACT) | {"soft": True}
    call = calls.cast(call | (bank(grid(24_001, 40, 100), 6000) if with_bank else {}), dtype)

    def in_halves(embeddings, labels, **options):
        total = 0
        for rows in (slice(0, 12_000), slice(12_000, None)):
            own = {"ref_embeddings": embeddings, "ref_labels": labels, "ref_offset": rows.start}
            half = {"embeddings": embeddings[rows], "labels": labels[rows]}
            total += LOSS(**half, **options, **({} if with_bank else own)) / 2
        return total

    torch.testing.assert_close(step(call, "cuda"), step(call, "cuda", in_halves))


@on_a_gpu
@every_distance
def test_the_prefilter_serves_references_and_zero_vectors(distance, path):
    references = bank(with_row(grid(20_001, 48, 200), 0), 500)
    call = labelled(with_row(grid(1801, 48, 200), 0), 600, distance=distance)
    check(call | references, path)
    anchors = {name: references[f"ref_{name}"][77:1878] for name in ("embeddings", "labels")}
    check(call | references | anchors | {"ref_offset": 77}, path)


@on_a_gpu
def test_the_prefilter_passes_on_what_is_not_finite(path):
    call = labelled(grid(3000, 64, 200), 100) | bank(grid(3000, 64, 200), 100)
    call["labels"][1500] = call["ref_labels"][1500] = -1
    check(call | {"ref_embeddings": with_row(call["ref_embeddings"], math.nan)}, path)
    call["ref_labels"][1500] = -2
    check(call | {"ref_embeddings": with_row(call["ref_embeddings"], math.inf)}, path)
    check(call | {"embeddings": with_row(call["embeddings"], math.nan)}, path)


@pytest.mark.cuda
@pytest.mark.parametrize(
    "mining, rows", [("hard", 7000), ("hard", 24_000), ("semihard", 7000), ("all", 7000)]
)
def test_a_large_step_is_captured_and_repeats_its_bits(mining, rows):
    call = calls.move(labelled(torch.randn(rows, 64), 10, mining=mining), "cuda")
    step(call, "cuda")
    graph, results = capture(partial(step, call, "cuda"))
    call["embeddings"].normal_()
    for _ in range(3):
        graph.replay()
        assert_same_bits(results, step(call, "cuda"))


@pytest.mark.cuda
@pytest.mark.parametrize(
    "mining, rows, most",
    [
        ("hard", 16_384, 256e6),
        ("hard", 131_072, 1e9),
        ("semihard", 16_384, 4e8),
        ("all", 16_384, 4e8),
    ],
)
def test_memory_does_not_grow_with_the_pairs(mining, rows, most):
    call = calls.move(labelled(torch.randn(rows, 256), rows // 4, mining=mining), "cuda")
    assert usage(partial(step, call, "cuda"), "cuda").peak <= most
