"""Fused training losses for PyTorch.

Importing the package loads ``liblossops.so``, which registers ``torch.ops.lossops``.
"""

from lossops._library import build_info, cmake_prefix_path, library_path
from lossops.functional import (
    centernet_loss,
    hinge_embedding_loss,
    margin_ranking_loss,
    poly_loss,
    triplet_margin_loss,
)
from lossops.modules import (
    CenterNetLoss,
    HingeEmbeddingLoss,
    MarginRankingLoss,
    PolyLoss,
    TripletMarginLoss,
)

__version__ = build_info.version

__all__ = [
    "CenterNetLoss",
    "HingeEmbeddingLoss",
    "MarginRankingLoss",
    "PolyLoss",
    "TripletMarginLoss",
    "build_info",
    "centernet_loss",
    "cmake_prefix_path",
    "hinge_embedding_loss",
    "library_path",
    "margin_ranking_loss",
    "poly_loss",
    "triplet_margin_loss",
]
