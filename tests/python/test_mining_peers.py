"""batch_triplet_loss against two libraries, with the arguments that docs/embeddings.md gives."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from harness.mining import LOSS, bank, check, every_distance, hinge_and_soft, labelled
from pytorch_metric_learning import distances, losses, miners, reducers

MARGIN = 0.3


def batch(**options):
    return labelled(torch.randn(32, 8), 8, margin=MARGIN) | options


def metric_learning(embeddings, labels, margin, mining, distance, soft=False, **references):
    measure = {
        "euclidean": distances.LpDistance(normalize_embeddings=False),
        "squared": distances.LpDistance(normalize_embeddings=False, power=2),
        "cosine": distances.CosineSimilarity(),
    }[distance]
    others = references.values()
    if mining == "all":
        triplets, reducer = None, None
    else:
        triplets = miners.BatchHardMiner(distance=measure)(embeddings, labels, *others)
        reducer = reducers.MeanReducer()
    loss = losses.TripletMarginLoss(margin, smooth_loss=soft, distance=measure, reducer=reducer)
    return loss(embeddings, labels, triplets, *others)


@pytest.mark.parametrize("mining", ["hard", "all"])
@every_distance
@hinge_and_soft
def test_metric_learning_agrees(mining, distance, soft):
    call = batch(mining=mining, distance=distance, soft=soft)
    call["labels"][0] = 99  # It has no positive.
    check(call, "cpu", reference=metric_learning)
    check(call | bank(torch.randn(40, 8), 8), "cpu", reference=metric_learning)


def test_metric_learning_by_default_is_all_triplets_of_unit_vectors():
    check(
        batch(margin=0.05, mining="all"),
        "cpu",
        function=lambda embeddings, **rest: LOSS(embeddings=F.normalize(embeddings), **rest),
        reference=lambda embeddings, labels, **_: losses.TripletMarginLoss()(embeddings, labels),
    )


def test_metric_learning_means_every_negative_within_the_margin_by_semihard():
    references = torch.tensor([[1.0], [1.25], [1.75], [9.0]]), torch.tensor([0, 1, 1, 1])
    anchor = torch.zeros(1, 1), torch.tensor([0])
    measure = distances.LpDistance(normalize_embeddings=False)
    triplets = miners.TripletMarginMiner(1.0, "semihard", distance=measure)(*anchor, *references)
    theirs = losses.TripletMarginLoss(1.0, distance=measure)(*anchor, triplets, *references)
    assert theirs == (0.75 + 0.25) / 2
    assert LOSS.overload(*anchor, 1.0, "semihard", "euclidean", False, *references) == 0.75


def sentence_transformers(embeddings, labels, margin, mining, distance="euclidean", soft=False):
    # Here, as it takes seconds, which each test process would otherwise spend while collecting.
    from sentence_transformers.sentence_transformer import losses

    functions = losses.BatchHardTripletLossDistanceFunction
    measure = {
        "euclidean": functions.euclidean_distance,
        "squared": partial(functions.euclidean_distance, squared=True),
        "cosine": functions.cosine_distance,
    }[distance]
    if soft:
        loss = losses.BatchHardSoftMarginTripletLoss(None, measure)
    else:
        name = {"hard": "Hard", "semihard": "SemiHard", "all": "All"}[mining]
        loss = getattr(losses, f"Batch{name}TripletLoss")(None, measure, margin)
    return loss.compute_loss_from_embeddings([embeddings], labels)


@pytest.mark.xdist_group("sentence-transformers")
@every_distance
def test_sentence_transformers_agrees(distance):
    for options in (
        {"mining": "hard"},
        {"mining": "hard", "soft": True, "margin": 0.0},
        {"mining": "semihard"},
        {"mining": "all"},
    ):
        check(batch(distance=distance, **options), "cpu", reference=sentence_transformers)


@pytest.mark.xdist_group("sentence-transformers")
def test_sentence_transformers_also_counts_anchors_without_a_positive():
    call = {"embeddings": torch.tensor([[0.0], [2.0], [3.0]]), "labels": torch.tensor([0, 0, 1])}
    call |= {"margin": 5.0, "mining": "hard"}
    assert LOSS(**call) == (4 + 6) / 2
    assert sentence_transformers(**call) == pytest.approx((4 + 6 + 4) / 3)
