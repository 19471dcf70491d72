# Written by scripts/generate_wrappers.py from the schemas in ops/. Edit those, not this file.
"""Fused training losses for PyTorch.

Importing the package loads ``liblossops.so``, which registers ``torch.ops.lossops``.
"""

from lossops._library import build_info, cmake_prefix_path, library_path
from lossops.functional import (
    batch_triplet_loss,
    binary_cross_entropy_with_logits,
    centernet_box_loss,
    centernet_decode,
    centernet_loss,
    centernet_targets,
    contrastive_loss,
    cross_entropy,
    gaussian_focal_loss,
    heatmap_peaks,
    hinge_embedding_loss,
    indexed_l1_loss,
    logistic_ranking_loss,
    margin_ranking_loss,
    poly_focal_loss,
    poly_loss,
    triplet_margin_loss,
)
from lossops.modules import (
    BatchTripletLoss,
    BCEWithLogitsLoss,
    CenterNetBoxLoss,
    CenterNetLoss,
    ContrastiveLoss,
    CrossEntropyLoss,
    GaussianFocalLoss,
    HingeEmbeddingLoss,
    IndexedL1Loss,
    LogisticRankingLoss,
    MarginRankingLoss,
    PolyFocalLoss,
    PolyLoss,
    TripletMarginLoss,
)

__version__ = build_info.version

__all__ = [
    "BCEWithLogitsLoss",
    "BatchTripletLoss",
    "CenterNetBoxLoss",
    "CenterNetLoss",
    "ContrastiveLoss",
    "CrossEntropyLoss",
    "GaussianFocalLoss",
    "HingeEmbeddingLoss",
    "IndexedL1Loss",
    "LogisticRankingLoss",
    "MarginRankingLoss",
    "PolyFocalLoss",
    "PolyLoss",
    "TripletMarginLoss",
    "batch_triplet_loss",
    "binary_cross_entropy_with_logits",
    "build_info",
    "centernet_box_loss",
    "centernet_decode",
    "centernet_loss",
    "centernet_targets",
    "cmake_prefix_path",
    "contrastive_loss",
    "cross_entropy",
    "gaussian_focal_loss",
    "heatmap_peaks",
    "hinge_embedding_loss",
    "indexed_l1_loss",
    "library_path",
    "logistic_ranking_loss",
    "margin_ranking_loss",
    "poly_focal_loss",
    "poly_loss",
    "triplet_margin_loss",
]
