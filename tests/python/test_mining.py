"""What batch_triplet_loss computes, on the inputs that mining gets wrong elsewhere."""

import math

import pytest
import torch
import torch.nn.functional as F
from harness import calls, scripting
from harness.accuracy import assert_same_bits
from harness.mining import (
    LOSS,
    bank,
    check,
    every_distance,
    every_mining,
    grid,
    hinge_and_soft,
    labelled,
    slow_path,
    step,
)
from torch._dynamo.testing import CompileCounterWithBackend

both_paths = pytest.mark.parametrize("function", [LOSS, slow_path], ids=["kernels", "composite"])


def by_loops(embeddings, labels, margin, mining, distance, soft, **references):
    """The definition, word for word."""
    others = references.get("ref_embeddings", embeddings)
    other_labels = references.get("ref_labels", labels).tolist()
    offset = references.get("ref_offset", -1) if references else 0

    def measure(x, y):
        if distance == "cosine":
            return 1 - x @ y / (x.norm() * y.norm())
        return (x - y).norm() if distance == "euclidean" else (x - y).square().sum()

    excesses = []
    for i, label in enumerate(labels.tolist()):
        positives, negatives = [], []
        for j, other in enumerate(other_labels):
            if other != label:
                negatives.append(measure(embeddings[i], others[j]))
            elif offset < 0 or j != offset + i:
                positives.append(measure(embeddings[i], others[j]))
        if not positives or not negatives:
            continue
        for near in [max(positives)] if mining == "hard" else positives:
            beyond = [far for far in negatives if far > near]
            chosen = {
                "hard": [min(negatives)],
                "semihard": [min(beyond) if beyond else max(negatives)],
                "all": negatives,
            }
            excesses += [near - far + margin for far in chosen[mining]]
    costs = (F.softplus if soft else F.relu)(torch.stack(excesses))
    return costs[costs > 0].mean() if mining == "all" else costs.mean()


@every_mining
@every_distance
@hinge_and_soft
def test_values_and_gradients_match_loops_over_the_triplets(mining, distance, soft, device):
    call = labelled(torch.randn(11, 4), 4, margin=0.4, mining=mining, distance=distance, soft=soft)
    call["labels"][0] = 99  # It has no positive.
    others = bank(torch.randn(14, 4), 3)
    for references in ({}, others, others | {"ref_offset": 2}):
        for function in (LOSS, slow_path):
            check(call | references, device, function=function, reference=by_loops)


@both_paths
@every_mining
@hinge_and_soft
def test_ties_go_to_the_lowest_index(function, mining, soft, device):
    call = labelled(grid(40, 3, 1), 3, margin=2.0, mining=mining, distance="squared", soft=soft)
    check(call, device, function=function)
    check(call | bank(grid(70, 3, 1), 3), device, function=function)


@both_paths
@every_mining
@every_distance
def test_duplicates_are_at_distance_zero_with_finite_gradients(function, mining, distance, device):
    points = torch.randn(4, 33).repeat(6, 1) + 3
    check(labelled(points, 3, mining=mining, distance=distance), device, function=function)
    equal = labelled(points[:1].repeat(8, 1), 2, margin=0.75, mining=mining, distance=distance)
    loss, gradient = step(equal, device, function)
    assert loss == 0.75
    assert gradient.abs().max() < 1e-12


@every_mining
@every_distance
@pytest.mark.parametrize("spread", [1.0, 0.01])
def test_points_far_from_the_origin_and_close_together(mining, distance, spread, device):
    points = 10_000 + spread * torch.randn(40, 16)
    typical = {"euclidean": spread, "squared": spread**2, "cosine": (spread / 10_000) ** 2}
    call = labelled(points, 8, margin=typical[distance], mining=mining, distance=distance)
    check(call, device)
    if distance != "cosine":  # No one centre is near both halves.
        sides = call["labels"][:, None] % 2 * 2 - 1
        check(call | {"embeddings": points * sides}, device)


@every_mining
def test_points_near_10000_and_10001_are_one_apart(mining, device):
    labels = torch.arange(26) % 2
    call = {"embeddings": 10_000.0 + labels[:, None], "labels": labels, "margin": 1.5}
    assert step(call | {"mining": mining}, device)[0] == 0.5


@both_paths
@every_mining
def test_a_zero_vector_has_cosine_zero_and_no_gradient(function, mining, device):
    call = labelled(torch.randn(12, 5), 3, mining=mining, distance="cosine", margin=0.3)
    call["embeddings"][[0, 1, 6]] = 0
    check(call, device, function=function)
    assert not step(call, device, function)[1][[0, 1, 6]].any()
    assert step(call | {"embeddings": torch.zeros(12, 5)}, device, function)[0] == 0.3


@both_paths
@every_mining
@every_distance
@pytest.mark.parametrize("labels", [[7] * 5, [0, 1, 2, 3, 4], [3]], ids=str)
def test_no_triplet_gives_zero_whatever_the_rows_hold(function, mining, distance, labels, device):
    embeddings = torch.randn(len(labels), 3)
    embeddings[0] = math.nan
    call = {"embeddings": embeddings, "labels": torch.tensor(labels), "soft": True}
    loss, gradient = step(call | {"mining": mining, "distance": distance}, device, function)
    assert loss == 0
    assert not gradient.any()


def test_no_active_triplet_gives_zero(device):
    embeddings, labels = torch.tensor([[0], [0.1], [5], [5.1]]), torch.tensor([0, 0, 1, 1])
    loss, gradient = step({"embeddings": embeddings, "labels": labels, "mining": "all"}, device)
    assert loss == 0
    assert not gradient.any()


@both_paths
@every_mining
def test_labels_are_only_compared(function, mining, device):
    call = labelled(torch.randn(24, 3), 6, mining=mining)
    names = torch.tensor([-100, -1, 2**32 - 1, 2**63 - 1, 2**63 - 2, -(2**63)])
    renamed = call | {"labels": names[call["labels"]]}
    assert_same_bits(step(renamed, device, function), step(call, device, function))


@both_paths
@every_mining
@every_distance
def test_a_nan_in_any_valid_triplet_shows(function, mining, distance, device):
    call = labelled(torch.randn(9, 3), 3, mining=mining, distance=distance)
    call |= bank(torch.randn(20, 3), 4)
    for row in (0, 7, 19):
        spoilt = calls.transform(call, torch.clone)
        spoilt["ref_embeddings"][row, 1] = math.nan
        loss, gradient, _ = step(spoilt, device, function)
        assert loss.isnan()
        assert function is slow_path or gradient.isnan().any()


@both_paths
@every_mining
@every_distance
@pytest.mark.parametrize("value", [math.nan, math.inf, 3e38])
def test_an_anchor_without_triplets_may_hold_anything(function, mining, distance, value, device):
    call = labelled(torch.randn(9, 3), 3, mining=mining, distance=distance)
    call |= bank(torch.randn(20, 3), 4)
    call["labels"][4] = 99
    expected = step(call, device, function)
    call["embeddings"][4] = value
    torch.testing.assert_close(step(call, device, function), expected)


@both_paths
@every_mining
def test_a_negative_at_infinity_costs_nothing_and_a_positive_everything(function, mining, device):
    call = labelled(torch.randn(9, 3), 3, mining=mining) | bank(torch.randn(20, 3), 4)
    call["ref_embeddings"][0, 0] = math.inf
    call["ref_labels"][0] = 99
    check(call, device, function=function)
    assert all(result.isfinite().all() for result in step(call, device, function))
    call["ref_labels"][0] = 0
    assert step(call | {"labels": torch.zeros(9).long()}, device, function)[0] == math.inf


@every_mining
@every_distance
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_is_summed_in_float32(mining, distance, dtype, device):
    points = (100 * torch.randn(30, 70)).to(dtype)  # Their squares overflow float16.
    call = labelled(points, 6, mining=mining, distance=distance, margin=33.3)
    check(call, device)
    check(call | bank(100 * torch.randn(21, 70), 6), device)


@every_mining
@every_distance
def test_the_batch_as_its_own_references_changes_nothing(mining, distance, device):
    def shared(embeddings, labels, **options):
        references = {"ref_embeddings": embeddings, "ref_labels": labels, "ref_offset": 0}
        return LOSS(embeddings=embeddings, labels=labels, **references, **options)

    check(
        labelled(torch.randn(20, 6), 4, mining=mining, distance=distance), device, function=shared
    )


@every_mining
def test_either_side_alone_gets_the_same_gradient(mining, device):
    call = labelled(torch.randn(9, 3), 3, mining=mining) | bank(torch.randn(20, 3), 4)
    call, names = calls.move(call, device), ("embeddings", "ref_embeddings")
    _, both = calls.step(LOSS, call, names)
    for name in names:
        assert_same_bits(calls.step(LOSS, call, [name])[1][name], both[name])


@every_mining
def test_the_precision_allowed_to_matrix_products_changes_no_bit(mining, device):
    rows = 2048 if device == "cuda" else 64
    call = labelled(torch.randn(rows, 256) + 5, rows // 4, mining=mining)
    expected = step(call, device)
    torch.set_float32_matmul_precision("medium")  # TF32 on CUDA, bfloat16 on some CPUs
    try:
        with torch.autocast(device):
            assert_same_bits(step(call, device), expected)
    finally:
        torch.set_float32_matmul_precision("highest")


def test_one_dynamic_graph_serves_every_size_of_batch_and_references(device):
    torch.compiler.reset()
    counter, overload = CompileCounterWithBackend("aot_eager"), LOSS.overload
    options = {"mining": "all", "distance": "squared", "margin": 0.5}
    compiled = torch.compile(
        lambda *sides: overload(*sides[:2], 0.5, "all", "squared", False, *sides[2:]),
        backend=counter,
        fullgraph=True,
        dynamic=True,
    )
    # The last has too many pairs for forward to keep their pulls.
    for rows, references in [(9, 14), (31, 70), (40, 53_000)]:
        call = labelled(grid(rows, 3, 9), 4, **options)
        call |= bank(grid(references, 3, 9), references // 2)
        check(call, device, function=scripting.of_tensors(compiled))
    assert counter.frame_count == 1
