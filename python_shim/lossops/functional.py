"""The losses as typed, scriptable functions. docs/operators.md has the formulas.

``expected_grad`` is the gradient that will reach the loss: 1.0 before ``loss.backward()``, or
``1 / k`` when accumulating over ``k`` batches. Forward then writes the gradients too, and the
inputs are read once. A wrong value only costs time.
"""

from torch import Tensor

from lossops._library import ops

# Looked up once, to keep a call cheap. TorchScript cannot call their `.default` overloads.
_triplet_margin_loss = ops.triplet_margin_loss
_margin_ranking_loss = ops.margin_ranking_loss
_hinge_embedding_loss = ops.hinge_embedding_loss
_poly_loss = ops.poly_loss
_centernet_loss = ops.centernet_loss


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
    expected_grad: float | None = None,
) -> Tensor:
    """``max(d(anchor, positive) - d(anchor, negative) + margin, 0)``.

    ``d(x, y)`` is the ``p``-norm of ``x - y + eps`` over the last dimension. With ``swap``, the
    negative's distance is the smaller of those to the anchor and to the positive.
    """
    return _triplet_margin_loss(
        anchor, positive, negative, margin, p, eps, swap, reduction, expected_grad
    )


def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0.0,
    reduction: str = "mean",
    expected_grad: float | None = None,
) -> Tensor:
    """``max(-target * (input1 - input2) + margin, 0)``, with broadcasting.

    ``target`` is 1 where ``input1`` should rank higher, and -1 where ``input2`` should.
    """
    return _margin_ranking_loss(input1, input2, target, margin, reduction, expected_grad)


def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    reduction: str = "mean",
    expected_grad: float | None = None,
) -> Tensor:
    """``input`` where ``target`` is 1, and ``max(margin - input, 0)`` where it is -1."""
    return _hinge_embedding_loss(input, target, margin, reduction, expected_grad)


def poly_loss(
    input: Tensor,
    target: Tensor,
    epsilon: float = 1.0,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    expected_grad: float | None = None,
) -> Tensor:
    """Poly-1 loss: cross-entropy plus ``epsilon * (1 - p_target)``.

    ``input`` holds logits, with the classes along dimension 1; ``target`` holds labels or
    probabilities. With ``epsilon=0`` this is ``torch.nn.functional.cross_entropy``.
    """
    return _poly_loss(
        input, target, epsilon, weight, ignore_index, reduction, label_smoothing, expected_grad
    )


def centernet_loss(
    pred_hm: Tensor,
    gt_hm: Tensor,
    pred_wh: Tensor,
    gt_wh: Tensor,
    pred_reg: Tensor,
    gt_reg: Tensor,
    mask: Tensor,
    wh_weight: float = 0.1,
    reg_weight: float = 1.0,
    from_logits: bool = False,
    expected_grad: float | None = None,
) -> Tensor:
    """CenterNet's focal heatmap loss plus L1 size and offset losses, divided by the object count.

    Heatmaps are ``[B, C, H, W]``, and the regression maps count where ``mask`` is 1. With
    ``from_logits``, ``pred_hm`` holds logits in place of probabilities.
    """
    return _centernet_loss(
        pred_hm,
        gt_hm,
        pred_wh,
        gt_wh,
        pred_reg,
        gt_reg,
        mask,
        wh_weight,
        reg_weight,
        from_logits,
        expected_grad,
    )
