"""info_nce_loss against two libraries, with the arguments that docs/embeddings.md gives."""

import pytest
import torch
import torch.nn.functional as F
from harness import calls
from table.info_nce_loss import VECTORS, pairs

import lossops


def assert_same_step(ours, theirs, call, wanted=VECTORS):
    """Ours runs in float32, and theirs in float64."""
    found = calls.step(ours, call, wanted)
    expected = calls.step(theirs, calls.cast(call, torch.float64), wanted)
    torch.testing.assert_close(found, expected, check_dtype=False, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("scale", [1 / 0.07, 100.0])
def test_open_clip_agrees(scale):
    clip_loss = pytest.importorskip("open_clip").ClipLoss()
    assert_same_step(
        lambda **call: lossops.info_nce_loss(**call, symmetric=True),
        lambda query, keys, scale: clip_loss(F.normalize(query), F.normalize(keys), scale),
        pairs(40, 64, scale=torch.tensor(scale)),
        [*VECTORS, "scale"],
    )


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("negatives", [0, 2])
def test_sentence_transformers_agrees(negatives, normalize, symmetric):
    from sentence_transformers import util
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    scale = 20.0 if normalize else 0.5
    both = {"directions": ("query_to_doc", "doc_to_query"), "partition_mode": "per_direction"}
    theirs = MultipleNegativesRankingLoss(
        None, scale, util.cos_sim if normalize else util.dot_score, **both if symmetric else {}
    )
    call = pairs(20, 16, extra=20 * negatives)
    call["keys"][3] = 0
    assert_same_step(
        lambda **call: lossops.info_nce_loss(
            **call, temperature=1 / scale, symmetric=symmetric, normalize=normalize
        ),
        lambda query, keys: theirs.compute_loss_from_embeddings([query, *keys.split(20)], None),
        call,
    )
