"""The drop-in classes against those of sentence-transformers that they replace."""

from functools import partial

import pytest
import torch
from harness.heads import names_of_events
from sentence_transformers import util
from sentence_transformers.sentence_transformer import losses
from torch.profiler import ProfilerActivity

from lossops.integrations import sentence_transformers as fused

DISTANCES = losses.BatchHardTripletLossDistanceFunction
BOTH_WAYS = ("query_to_doc", "doc_to_query")
RANKING = "MultipleNegativesRankingLoss"


class Encoder(torch.nn.Linear):
    def forward(self, features):
        return {"sentence_embedding": super().forward(features["values"])}

    def _get_untruncated_embedding_dimension(self):
        return self.out_features


def compare(name, options, columns, labels=None, wrap=lambda model, loss: loss):
    """Returns whether an operator of lossops ran."""
    model, inputs, steps = Encoder(5, 8), torch.randn(columns, 24, 5), []

    def step(library):
        criterion = wrap(model, getattr(library, name)(model, **options))
        loss = criterion([{"values": x} for x in inputs], labels)
        steps.append((loss, torch.autograd.grad(loss, model.weight)))

    names = names_of_events(partial(step, fused), ProfilerActivity.CPU)
    step(losses)
    torch.testing.assert_close(*steps, rtol=1e-4, atol=1e-5)
    return any(name.startswith("lossops::") for name in names)


@pytest.mark.filterwarnings("error:.*lossops cannot")
@pytest.mark.parametrize("columns", [2, 4])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scale": 2.0, "similarity_fct": util.dot_score},
        {"directions": BOTH_WAYS, "partition_mode": "per_direction"},
        {"directions": BOTH_WAYS, "partition_mode": "per_direction", "gather_across_devices": True},
    ],
    ids="-".join,
)
def test_in_batch_negatives_match(options, columns):
    assert compare(RANKING, options, columns)


def test_a_learned_scale_gets_its_gradient():
    scale, columns = torch.nn.Parameter(torch.tensor(20.0)), list(torch.randn(2, 6, 4))
    found, expected = (
        torch.autograd.grad(
            getattr(library, RANKING)(None, scale).compute_loss_from_embeddings(columns, None),
            scale,
        )
        for library in (fused, losses)
    )
    torch.testing.assert_close(found, expected)


def test_matryoshka_may_wrap_the_loss():
    wrap = partial(losses.MatryoshkaLoss, matryoshka_dims=[8, 4])
    assert compare(RANKING, {}, 2, wrap=wrap)


@pytest.mark.parametrize("name", [x for x in fused.__all__ if x != RANKING])
@pytest.mark.parametrize(
    "metric",
    [
        DISTANCES.euclidean_distance,
        DISTANCES.cosine_distance,
        partial(DISTANCES.euclidean_distance, squared=True),
    ],
)
def test_triplet_losses_match_even_if_an_anchor_has_no_positive(name, metric):
    labels = torch.tensor([9, *range(4), *range(4), *[0, 1, 2] * 5])
    options = {"distance_metric": metric} | ({} if "Soft" in name else {"margin": 0.5})
    assert compare(name, options, 1, labels)
    assert compare(name, options, 1, labels[:, None] / 2)


@pytest.mark.parametrize(
    "name, options, blamed",
    [
        (RANKING, {"similarity_fct": util.euclidean_sim}, "similarity_fct"),
        (RANKING, {"directions": ("query_to_doc", "query_to_query")}, "directions"),
        (RANKING, {"directions": BOTH_WAYS}, "partition_mode"),
        (RANKING, {"hardness_mode": "all_negatives", "hardness_strength": 2.0}, "hardness_mode"),
        ("BatchAllTripletLoss", {"distance_metric": lambda x: x @ x.T}, "distance_metric"),
    ],
)
def test_what_lossops_cannot_compute_is_left_to_the_library(name, options, blamed):
    with pytest.warns(UserWarning, match=f"lossops cannot compute .*{blamed}"):
        assert not compare(name, options, 2, torch.arange(24) % 4)
