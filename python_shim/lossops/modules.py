"""The losses as scriptable modules, which hold the options of the functions."""

from typing import Any

from torch import Tensor, nn

from lossops import functional
from lossops._arguments import TensorOrNumber, check_epsilon


class _Loss(nn.Module):
    def extra_repr(self) -> str:
        names = [name for name in vars(self) if not name.startswith("_") and name != "training"]
        names.sort(key=lambda name: name == "expected_grad")  # Last, as in the signature.
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)


class _HintedLoss(_Loss):
    def __init__(self, expected_grad: float | None) -> None:
        super().__init__()
        # TorchScript does not turn an int attribute into a float argument.
        self.expected_grad = None if expected_grad is None else float(expected_grad)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A module pickled by an earlier version has no such option.
        super().__setstate__({"expected_grad": None} | state)


class TripletMarginLoss(_HintedLoss):
    """See :func:`lossops.triplet_margin_loss`."""

    def __init__(
        self,
        margin: float = 1.0,
        p: float = 2.0,
        eps: float = 1e-6,
        swap: bool = False,
        reduction: str = "mean",
        expected_grad: float | None = None,
    ) -> None:
        super().__init__(expected_grad)
        self.margin = float(margin)
        self.p = float(p)
        self.eps = float(eps)
        self.swap = bool(swap)
        self.reduction = reduction

    def forward(self, anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        return functional.triplet_margin_loss(
            anchor,
            positive,
            negative,
            self.margin,
            self.p,
            self.eps,
            self.swap,
            self.reduction,
            self.expected_grad,
        )


class MarginRankingLoss(_HintedLoss):
    """See :func:`lossops.margin_ranking_loss`."""

    def __init__(
        self, margin: float = 0.0, reduction: str = "mean", expected_grad: float | None = None
    ) -> None:
        super().__init__(expected_grad)
        self.margin = float(margin)
        self.reduction = reduction

    def forward(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        return functional.margin_ranking_loss(
            input1, input2, target, self.margin, self.reduction, self.expected_grad
        )


class HingeEmbeddingLoss(_HintedLoss):
    """See :func:`lossops.hinge_embedding_loss`."""

    def __init__(
        self, margin: float = 1.0, reduction: str = "mean", expected_grad: float | None = None
    ) -> None:
        super().__init__(expected_grad)
        self.margin = float(margin)
        self.reduction = reduction

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return functional.hinge_embedding_loss(
            input, target, self.margin, self.reduction, self.expected_grad
        )


class PolyLoss(_HintedLoss):
    """See :func:`lossops.poly_loss`. ``weight`` is a buffer, so it moves with the module."""

    weight: Tensor | None

    def __init__(
        self,
        epsilon: float = 1.0,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        expected_grad: float | None = None,
    ) -> None:
        super().__init__(expected_grad)
        check_epsilon("lossops.PolyLoss", epsilon)
        self.epsilon = float(epsilon)
        self.register_buffer("weight", weight)
        self.ignore_index = ignore_index
        self.reduction = reduction
        self.label_smoothing = float(label_smoothing)

    def forward(self, input: Tensor, target: Tensor, normalizer: TensorOrNumber = None) -> Tensor:
        return functional.poly_loss(
            input,
            target,
            self.epsilon,
            self.weight,
            self.ignore_index,
            self.reduction,
            self.label_smoothing,
            self.expected_grad,
            normalizer,
        )


class CenterNetLoss(_HintedLoss):
    """See :func:`lossops.centernet_loss`."""

    def __init__(
        self,
        wh_weight: float = 0.1,
        reg_weight: float = 1.0,
        from_logits: bool = False,
        expected_grad: float | None = None,
    ) -> None:
        super().__init__(expected_grad)
        self.wh_weight = float(wh_weight)
        self.reg_weight = float(reg_weight)
        self.from_logits = bool(from_logits)

    def forward(
        self,
        pred_hm: Tensor,
        gt_hm: Tensor,
        pred_wh: Tensor,
        gt_wh: Tensor,
        pred_reg: Tensor,
        gt_reg: Tensor,
        mask: Tensor,
    ) -> Tensor:
        return functional.centernet_loss(
            pred_hm,
            gt_hm,
            pred_wh,
            gt_wh,
            pred_reg,
            gt_reg,
            mask,
            self.wh_weight,
            self.reg_weight,
            self.from_logits,
            self.expected_grad,
        )


class ContrastiveLoss(_HintedLoss):
    """See :func:`lossops.contrastive_loss`."""

    def __init__(
        self,
        margin: float = 1.0,
        eps: float = 1e-6,
        squared: bool = False,
        reduction: str = "mean",
        expected_grad: float | None = None,
    ) -> None:
        super().__init__(expected_grad)
        self.margin = float(margin)
        self.eps = float(eps)
        self.squared = bool(squared)
        self.reduction = reduction

    def forward(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        return functional.contrastive_loss(
            input1,
            input2,
            target,
            self.margin,
            self.eps,
            self.squared,
            self.reduction,
            self.expected_grad,
        )


class LogisticRankingLoss(_HintedLoss):
    """See :func:`lossops.logistic_ranking_loss`."""

    def __init__(self, reduction: str = "mean", expected_grad: float | None = None) -> None:
        super().__init__(expected_grad)
        self.reduction = reduction

    def forward(
        self,
        input1: Tensor,
        input2: Tensor,
        target: Tensor | None = None,
        margin: TensorOrNumber = None,
    ) -> Tensor:
        return functional.logistic_ranking_loss(
            input1, input2, target, margin, self.reduction, self.expected_grad
        )


class BatchTripletLoss(_Loss):
    """See :func:`lossops.batch_triplet_loss`."""

    def __init__(
        self,
        margin: float = 1.0,
        mining: str = "hard",
        distance: str = "euclidean",
        soft: bool = False,
    ) -> None:
        super().__init__()
        self.margin = float(margin)
        self.mining = mining
        self.distance = distance
        self.soft = bool(soft)

    def forward(
        self,
        embeddings: Tensor,
        labels: Tensor,
        ref_embeddings: Tensor | None = None,
        ref_labels: Tensor | None = None,
        ref_offset: int = -1,
    ) -> Tensor:
        return functional.batch_triplet_loss(
            embeddings,
            labels,
            self.margin,
            self.mining,
            self.distance,
            self.soft,
            ref_embeddings,
            ref_labels,
            ref_offset,
        )


class GaussianFocalLoss(_HintedLoss):
    """See :func:`lossops.gaussian_focal_loss`."""

    def __init__(
        self,
        alpha: float = 2.0,
        beta: float = 4.0,
        from_logits: bool = False,
        eps: float = 1e-6,
        reduction: str = "mean",
        expected_grad: float | None = None,
    ) -> None:
        super().__init__(expected_grad)
        self.alpha = float(alpha)
        self.beta = float(beta)
        self.from_logits = bool(from_logits)
        self.eps = float(eps)
        self.reduction = reduction

    def forward(self, input: Tensor, target: Tensor, normalizer: TensorOrNumber = None) -> Tensor:
        return functional.gaussian_focal_loss(
            input,
            target,
            self.alpha,
            self.beta,
            self.from_logits,
            self.eps,
            normalizer,
            self.reduction,
            self.expected_grad,
        )


class IndexedL1Loss(_Loss):
    """See :func:`lossops.indexed_l1_loss`."""

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__()
        self.reduction = reduction

    def forward(
        self,
        input: Tensor,
        index: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        normalizer: TensorOrNumber = None,
    ) -> Tensor:
        return functional.indexed_l1_loss(input, index, target, weight, normalizer, self.reduction)


class PolyFocalLoss(_HintedLoss):
    """See :func:`lossops.poly_focal_loss`."""

    def __init__(
        self,
        epsilon: float = 1.0,
        alpha: float = 0.25,
        gamma: float = 2.0,
        reduction: str = "mean",
        expected_grad: float | None = None,
    ) -> None:
        super().__init__(expected_grad)
        self.epsilon = float(epsilon)
        self.alpha = float(alpha)
        self.gamma = float(gamma)
        self.reduction = reduction

    def forward(
        self,
        input: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        normalizer: TensorOrNumber = None,
    ) -> Tensor:
        return functional.poly_focal_loss(
            input,
            target,
            self.epsilon,
            self.alpha,
            self.gamma,
            self.reduction,
            self.expected_grad,
            weight,
            normalizer,
        )


class CenterNetBoxLoss(_Loss):
    """See :func:`lossops.centernet_box_loss`."""

    def __init__(
        self,
        min_overlap: float = 0.7,
        min_radius: int = 0,
        radius_rule: str = "original",
        stride: float = 1.0,
    ) -> None:
        super().__init__()
        self.min_overlap = float(min_overlap)
        self.min_radius = min_radius
        self.radius_rule = radius_rule
        self.stride = float(stride)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A module pickled by an earlier version has no such option.
        super().__setstate__(state | {"stride": state.get("stride", 1.0)})

    def forward(
        self,
        logits: Tensor,
        pred_wh: Tensor,
        pred_reg: Tensor,
        boxes: Tensor,
        labels: Tensor,
        normalizer: TensorOrNumber = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        return functional.centernet_box_loss(
            logits,
            pred_wh,
            pred_reg,
            boxes,
            labels,
            self.min_overlap,
            self.min_radius,
            self.radius_rule,
            normalizer,
            self.stride,
        )
