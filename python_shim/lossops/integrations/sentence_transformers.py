"""Losses of sentence-transformers, with that library's names and arguments, computed by lossops.

An option that lossops cannot compute stays with the library's own code, with a warning.
"""

import warnings
from functools import partial
from typing import Any

import torch
from sentence_transformers import util
from sentence_transformers.sentence_transformer import losses
from torch import Tensor

import lossops

__all__ = [
    "BatchAllTripletLoss",
    "BatchHardSoftMarginTripletLoss",
    "BatchHardTripletLoss",
    "BatchSemiHardTripletLoss",
    "MultipleNegativesRankingLoss",
]


def _warn_not_fused(loss: torch.nn.Module, what: str) -> None:
    warnings.warn(
        f"{type(loss).__name__}: lossops cannot compute {what}, so sentence-transformers computes "
        "this loss itself",
        stacklevel=2,
    )


def _gathered(rows: Tensor) -> Tensor:
    """Returns all ranks' rows with this rank's first, so that row i is still pair i's."""
    return util.all_gather_with_grad(rows).roll(-util.get_rank() * len(rows), 0)


class MultipleNegativesRankingLoss(losses.MultipleNegativesRankingLoss):  # type: ignore[misc]
    """In-batch negatives by `info_nce_loss`."""

    def _unsupported_option(self) -> str | None:
        others = set(self.directions) - {"query_to_doc"}
        if self.similarity_fct not in (util.cos_sim, util.pytorch_cos_sim, util.dot_score):
            return "a similarity_fct other than cos_sim and dot_score"
        if others - {"doc_to_query"}:
            return "directions other than query_to_doc and doc_to_query"
        if others and self.partition_mode != "per_direction":
            return 'both directions unless partition_mode is "per_direction"'
        return "a hardness_mode" if self.hardness_mode and self.hardness_strength > 0 else None

    def compute_loss_from_embeddings(self, embeddings: list[Tensor], labels: Tensor) -> Tensor:
        if option := self._unsupported_option():
            _warn_not_fused(self, option)
        # The library has its own message for a single column.
        if option or len(embeddings) < 2:
            return super().compute_loss_from_embeddings(embeddings, labels)
        is_learned = isinstance(self.scale, Tensor)
        loss = partial(
            lossops.info_nce_loss,
            temperature=1.0 if is_learned else 1 / self.scale,
            scale=self.scale.to(embeddings[0].device) if is_learned else None,
            normalize=self.similarity_fct is not util.dot_score,
        )
        queries, *documents = embeddings
        symmetric = "doc_to_query" in self.directions
        if not self.gather_across_devices:
            return loss(queries, torch.cat(documents), symmetric=symmetric)
        total = loss(queries, torch.cat([_gathered(column) for column in documents]))
        return (total + loss(documents[0], _gathered(queries))) / 2 if symmetric else total


def _distance_of(metric: Any) -> str | None:
    known = losses.BatchHardTripletLossDistanceFunction
    if isinstance(metric, partial) and metric.func is known.euclidean_distance and not metric.args:
        return "squared" if metric.keywords.get("squared") else "euclidean"
    if metric is known.euclidean_distance:
        return "euclidean"
    return "cosine" if metric is known.cosine_distance else None


class _Mined(torch.nn.Module):
    """A mixin that has `batch_triplet_loss` compute one of the library's triplet losses."""

    def _options(self) -> dict[str, Any]:
        raise NotImplementedError

    def compute_loss_from_embeddings(self, embeddings: list[Tensor], labels: Tensor) -> Tensor:
        distance = _distance_of(self.distance_metric)
        if distance is None:
            _warn_not_fused(self, "a distance_metric other than the library's own")
            return super().compute_loss_from_embeddings(embeddings, labels)  # type: ignore[misc]
        # The library takes labels of any type, and as a column.
        labels = labels.unique(return_inverse=True)[1] if labels.is_floating_point() else labels
        labels, options = labels.flatten().long(), self._options()
        if options["mining"] == "hard":
            # It gives an anchor with no positive one at distance 0, as the anchor itself is.
            options |= {"ref_embeddings": embeddings[0], "ref_labels": labels}
        return lossops.batch_triplet_loss(embeddings[0], labels, distance=distance, **options)


class BatchHardTripletLoss(_Mined, losses.BatchHardTripletLoss):  # type: ignore[misc]
    """Each anchor's hardest triplet, by `batch_triplet_loss`."""

    def _options(self) -> dict[str, Any]:
        return {"mining": "hard", "margin": self.triplet_margin}


class BatchHardSoftMarginTripletLoss(_Mined, losses.BatchHardSoftMarginTripletLoss):  # type: ignore[misc]
    """The same with a softplus in place of the margin."""

    def _options(self) -> dict[str, Any]:
        return {"mining": "hard", "margin": 0.0, "soft": True}


class BatchSemiHardTripletLoss(_Mined, losses.BatchSemiHardTripletLoss):  # type: ignore[misc]
    """A semi-hard negative for each anchor and positive, by `batch_triplet_loss`."""

    def _options(self) -> dict[str, Any]:
        return {"mining": "semihard", "margin": self.margin}


class BatchAllTripletLoss(_Mined, losses.BatchAllTripletLoss):  # type: ignore[misc]
    """All triplets, by `batch_triplet_loss`."""

    def _options(self) -> dict[str, Any]:
        return {"mining": "all", "margin": self.triplet_margin}
