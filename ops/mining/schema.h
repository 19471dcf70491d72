// The signature of batch_triplet_loss, which several of its host files read.
#pragma once

#include "ops/dispatch/schema.h"

namespace lossops::mining {

/// The triplet loss over triplets that are mined from the labels of a batch.
///
/// Each row is an anchor. Its positives are the other rows with its label, and its negatives are
/// the rest. A triplet costs
///
///     max(d(anchor, positive) - d(anchor, negative) + margin, 0)
///
/// docs/embeddings.md has the rules for ties, memory banks and several ranks.
///
/// Args:
///     embeddings: `[N, D]`.
///     labels: `[N]`. They are only compared, so any integer will do and none is ignored.
///     margin: How much farther the negative should be. It is any finite number.
///     mining: "hard" takes each anchor's farthest positive and nearest negative. "semihard" takes,
///         for each positive, the nearest negative beyond it, or else the farthest. "all" takes
///         every triplet, and without `soft` averages over those that cost more than 0.
///     distance: "euclidean", "squared" or "cosine", which is `1 - cos(x, y)`.
///     soft: Whether a softplus takes the place of `max(x, 0)`.
///     ref_embeddings: `[M, D]`. If it is given, positives and negatives come from there alone.
///     ref_labels: `[M]`, the labels of `ref_embeddings`.
///     ref_offset: Anchor `i` is row `ref_offset + i` of the references, and so not its own
///         positive. With -1 the anchors are not among them.
///
/// Returns:
///     The mean cost of the triplets, a scalar. It is 0 if there is none.
///
/// Example:
///     >>> embeddings = torch.randn(6, 37, requires_grad=True)
///     >>> labels = torch.tensor([0, 0, 1, 1, 2, 2])
///     >>> loss = lossops.batch_triplet_loss(embeddings, labels, margin=0.2)
///     >>> loss.backward()
///
/// Module: BatchTripletLoss
/// Passed to forward: ref_offset
inline constexpr Schema kSchema{
    .name = "batch_triplet_loss",
    .arguments =
        "Tensor embeddings, Tensor labels, float margin=1.0, str mining='hard', "
        "str distance='euclidean', bool soft=False, Tensor? ref_embeddings=None, "
        "Tensor? ref_labels=None, int ref_offset=-1",
};

inline constexpr auto kEmbeddings = kSchema.tensor("embeddings");
inline constexpr auto kLabels = kSchema.tensor("labels");
inline constexpr auto kMargin = kSchema.number("margin");
inline constexpr auto kMining = kSchema.string("mining");
inline constexpr auto kDistance = kSchema.string("distance");
inline constexpr auto kSoft = kSchema.flag("soft");
inline constexpr auto kRefEmbeddings = kSchema.tensor("ref_embeddings");
inline constexpr auto kRefLabels = kSchema.tensor("ref_labels");
inline constexpr auto kRefOffset = kSchema.integer("ref_offset");

}  // namespace lossops::mining
