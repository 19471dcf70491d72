"""The operators as typed, scriptable functions. docs/operators.md has the formulas.

``expected_grad`` is the gradient that will reach the loss: 1.0 before ``loss.backward()``, or
``1 / k`` when accumulating over ``k`` batches. Forward then writes the gradients too, and the
inputs are read once. A wrong value only costs time.
"""

import torch.fx
from torch import Tensor

from lossops._arguments import TensorOrNumber, as_tensor, check_epsilon, hint
from lossops._library import ops

# torch.fx cannot tell whether a proxy stands for a number, so it records the conversion whole.
torch.fx.wrap("as_tensor")

# Looked up once, to keep a call cheap. TorchScript cannot call their `.default` overloads.
_triplet_margin_loss = ops.triplet_margin_loss
_margin_ranking_loss = ops.margin_ranking_loss
_hinge_embedding_loss = ops.hinge_embedding_loss
_poly_loss = ops.poly_loss
_centernet_loss = ops.centernet_loss
_contrastive_loss = ops.contrastive_loss
_logistic_ranking_loss = ops.logistic_ranking_loss
_batch_triplet_loss = ops.batch_triplet_loss
_gaussian_focal_loss = ops.gaussian_focal_loss
_indexed_l1_loss = ops.indexed_l1_loss
_poly_focal_loss = ops.poly_focal_loss
_centernet_targets = ops.centernet_targets
_centernet_box_loss = ops.centernet_box_loss
_heatmap_peaks = ops.heatmap_peaks
_centernet_decode = ops.centernet_decode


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
        anchor, positive, negative, margin, p, eps, swap, reduction, hint(expected_grad)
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
    return _margin_ranking_loss(input1, input2, target, margin, reduction, hint(expected_grad))


def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    reduction: str = "mean",
    expected_grad: float | None = None,
) -> Tensor:
    """``input`` where ``target`` is 1, and ``max(margin - input, 0)`` where it is -1."""
    return _hinge_embedding_loss(input, target, margin, reduction, hint(expected_grad))


def poly_loss(
    input: Tensor,
    target: Tensor,
    epsilon: float = 1.0,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    expected_grad: float | None = None,
    normalizer: TensorOrNumber = None,
) -> Tensor:
    """Poly-1 loss: cross-entropy plus ``epsilon * (1 - p_target)``.

    ``input`` holds logits, with the classes along dimension 1; ``target`` holds labels or
    probabilities. With ``epsilon=0`` this is ``torch.nn.functional.cross_entropy``.
    ``normalizer`` replaces the divisor of the mean, such as by the tokens of several batches.
    """
    check_epsilon("lossops::poly_loss", epsilon)
    return _poly_loss(
        input,
        target,
        epsilon,
        weight,
        ignore_index,
        reduction,
        label_smoothing,
        hint(expected_grad),
        as_tensor(normalizer, [input]),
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
        hint(expected_grad),
    )


def contrastive_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 1.0,
    eps: float = 1e-6,
    squared: bool = False,
    reduction: str = "mean",
    expected_grad: float | None = None,
) -> Tensor:
    """``hinge_embedding_loss`` of ``‖input1 - input2 + eps‖`` over the last dimension.

    ``target`` is 1 for a similar pair and -1 for a dissimilar one, or true and false. With
    ``squared``, each term is half its square.
    """
    return _contrastive_loss(
        input1, input2, target, margin, eps, squared, reduction, hint(expected_grad)
    )


def logistic_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor | None = None,
    margin: TensorOrNumber = None,
    reduction: str = "mean",
    expected_grad: float | None = None,
) -> Tensor:
    """``softplus(-target * (input1 - input2) + margin)``, with broadcasting.

    ``target`` is 1 or -1, or true or false. No ``target`` means 1, and no ``margin`` 0. This is the
    loss of RankNet, BPR and reward models.
    """
    return _logistic_ranking_loss(
        input1, input2, target, as_tensor(margin, [input1, input2]), reduction, hint(expected_grad)
    )


def batch_triplet_loss(
    embeddings: Tensor,
    labels: Tensor,
    margin: float = 1.0,
    mining: str = "hard",
    distance: str = "euclidean",
    soft: bool = False,
    ref_embeddings: Tensor | None = None,
    ref_labels: Tensor | None = None,
    ref_offset: int = -1,
) -> Tensor:
    """The triplet loss over triplets mined from the labels of a batch ``[N, D]``.

    ``mining`` is "hard", "semihard" or "all"; ``distance`` is "euclidean", "squared" or "cosine".
    Positives and negatives come from ``ref_embeddings`` if it is given, and there anchor ``i`` is
    row ``ref_offset + i`` unless ``ref_offset`` is -1.
    """
    return _batch_triplet_loss(
        embeddings, labels, margin, mining, distance, soft, ref_embeddings, ref_labels, ref_offset
    )


def gaussian_focal_loss(
    input: Tensor,
    target: Tensor,
    alpha: float = 2.0,
    beta: float = 4.0,
    from_logits: bool = False,
    eps: float = 1e-6,
    normalizer: TensorOrNumber = None,
    reduction: str = "mean",
    expected_grad: float | None = None,
) -> Tensor:
    """The focal loss against a heatmap of Gaussians, whose cells that equal 1 are the objects.

    The mean divides by the number of objects, or by ``normalizer``.
    """
    return _gaussian_focal_loss(
        input,
        target,
        alpha,
        beta,
        from_logits,
        eps,
        as_tensor(normalizer, [input]),
        reduction,
        hint(expected_grad),
    )


def indexed_l1_loss(
    input: Tensor,
    index: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    normalizer: TensorOrNumber = None,
    reduction: str = "mean",
) -> Tensor:
    """``weight * |input - target|``, with ``input`` read at the cells that ``index`` names.

    ``input`` is ``[B, C, H, W]`` and ``target`` is ``[B, K, C]``. ``index`` is ``[B, K]`` and holds
    ``y * W + x``, or -1 in an empty slot. The mean divides by the slots in use, or ``normalizer``.
    """
    return _indexed_l1_loss(input, index, target, weight, as_tensor(normalizer, [input]), reduction)


def poly_focal_loss(
    input: Tensor,
    target: Tensor,
    epsilon: float = 1.0,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "mean",
    expected_grad: float | None = None,
    weight: Tensor | None = None,
    normalizer: TensorOrNumber = None,
) -> Tensor:
    """The sigmoid focal loss on logits, plus ``alpha_t * epsilon * (1 - p_t) ** (gamma + 1)``.

    With ``epsilon=0`` this is ``torchvision.ops.sigmoid_focal_loss``. ``weight`` broadcasts to
    ``input``, and an element of weight 0 adds nothing. The mean divides by the number of elements,
    or by ``normalizer``.
    """
    return _poly_focal_loss(
        input,
        target,
        epsilon,
        alpha,
        gamma,
        reduction,
        hint(expected_grad),
        weight,
        as_tensor(normalizer, [input]),
    )


def centernet_targets(
    boxes: Tensor,
    labels: Tensor,
    num_classes: int,
    height: int,
    width: int,
    min_overlap: float = 0.7,
    min_radius: int = 0,
    radius_rule: str = "original",
    stride: float = 1.0,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """CenterNet's training targets: ``(heatmap, index, wh, reg)``.

    ``boxes`` is ``[B, K, 4]`` and holds ``x1, y1, x2, y2`` in pixels, ``stride`` to a cell.
    ``labels`` is ``[B, K]``, with -1 in an empty slot. ``radius_rule`` is "original" or "exact".
    """
    return _centernet_targets(
        boxes, labels, num_classes, height, width, min_overlap, min_radius, radius_rule, stride
    )


def centernet_box_loss(
    logits: Tensor,
    pred_wh: Tensor,
    pred_reg: Tensor,
    boxes: Tensor,
    labels: Tensor,
    min_overlap: float = 0.7,
    min_radius: int = 0,
    radius_rule: str = "original",
    normalizer: TensorOrNumber = None,
    stride: float = 1.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """CenterNet's unweighted terms ``(focal, wh, reg)``, with no target heatmap stored.

    The boxes and options are those of :func:`centernet_targets`. Each term is divided by the number
    of objects, or by ``normalizer``.
    """
    return _centernet_box_loss(
        logits,
        pred_wh,
        pred_reg,
        boxes,
        labels,
        min_overlap,
        min_radius,
        radius_rule,
        as_tensor(normalizer, [logits, pred_wh, pred_reg]),
        stride,
    )


def heatmap_peaks(
    heatmap: Tensor, k: int = 100, kernel: int = 3, from_logits: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """``(scores, labels, index)`` of each image's ``k`` highest local maxima, best first.

    Slots beyond the last peak have score 0, label -1 and index -1.
    """
    return _heatmap_peaks(heatmap, k, kernel, from_logits)


def centernet_decode(
    heatmap: Tensor,
    pred_wh: Tensor,
    pred_reg: Tensor,
    k: int = 100,
    kernel: int = 3,
    from_logits: bool = False,
    stride: float = 1.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """``(boxes, scores, labels)`` at the peaks that :func:`heatmap_peaks` finds.

    ``boxes`` is ``[B, k, 4]`` and holds ``x1, y1, x2, y2`` in pixels, ``stride`` to a cell.
    """
    return _centernet_decode(heatmap, pred_wh, pred_reg, k, kernel, from_logits, stride)
