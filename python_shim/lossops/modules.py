"""The losses as scriptable modules, which hold the options of the functions."""

from typing import Any

from torch import Tensor, nn

from lossops import functional


class _Loss(nn.Module):
    def __init__(self, expected_grad: float | None) -> None:
        super().__init__()
        # TorchScript does not turn an int attribute into a float argument.
        self.expected_grad = None if expected_grad is None else float(expected_grad)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A module pickled by an earlier version has no such option.
        super().__setstate__({"expected_grad": None} | state)

    def extra_repr(self) -> str:
        options = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        del options["training"]
        options["expected_grad"] = options.pop("expected_grad")  # Last, as in the signature.
        return ", ".join(f"{name}={value!r}" for name, value in options.items())


class TripletMarginLoss(_Loss):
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


class MarginRankingLoss(_Loss):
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


class HingeEmbeddingLoss(_Loss):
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


class PolyLoss(_Loss):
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
        self.epsilon = float(epsilon)
        self.register_buffer("weight", weight)
        self.ignore_index = ignore_index
        self.reduction = reduction
        self.label_smoothing = float(label_smoothing)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return functional.poly_loss(
            input,
            target,
            self.epsilon,
            self.weight,
            self.ignore_index,
            self.reduction,
            self.label_smoothing,
            self.expected_grad,
        )


class CenterNetLoss(_Loss):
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
