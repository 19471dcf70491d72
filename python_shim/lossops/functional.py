# Written by scripts/generate_wrappers.py from the schemas in ops/. Edit those, not this file.
"""The operators as typed, scriptable functions. docs/operators.md has the rules that they share."""

# TorchScript skips a branch only if `is_scripting` is its whole condition.
# ruff: noqa: SIM102

from typing import NamedTuple

import torch.fx
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from lossops._arguments import (
    TensorOrNumber,
    as_tensor,
    check_epsilon,
    has_dtensor,
    hint,
    on_dtensors,
)
from lossops._library import ops

# torch.fx cannot tell whether a proxy stands for a number, so it records the conversion whole.
torch.fx.wrap("as_tensor")

# The operators are looked up once, to keep a call cheap. TorchScript cannot call their `.default`.
_batch_triplet_loss = ops.batch_triplet_loss
_binary_cross_entropy_with_logits = ops.binary_cross_entropy_with_logits
_centernet_box_loss = ops.centernet_box_loss
_centernet_decode = ops.centernet_decode
_centernet_loss = ops.centernet_loss
_centernet_targets = ops.centernet_targets
_contrastive_loss = ops.contrastive_loss
_cross_entropy = ops.cross_entropy
_dice_cross_entropy = ops.dice_cross_entropy
_distillation_loss = ops.distillation_loss
_gaussian_focal_loss = ops.gaussian_focal_loss
_heatmap_peaks = ops.heatmap_peaks
_hinge_embedding_loss = ops.hinge_embedding_loss
_indexed_l1_loss = ops.indexed_l1_loss
_info_nce_loss = ops.info_nce_loss
_linear_cross_entropy = ops.linear_cross_entropy
_linear_log_probs = ops.linear_log_probs
_log_probs = ops.log_probs
_logistic_ranking_loss = ops.logistic_ranking_loss
_margin_ranking_loss = ops.margin_ranking_loss
_poly_focal_loss = ops.poly_focal_loss
_poly_loss = ops.poly_loss
_segmentation_sums = ops.segmentation_sums
_triplet_margin_loss = ops.triplet_margin_loss


class DiceCrossEntropy(NamedTuple):
    """An operator's results, by name."""

    dice: Tensor
    cross_entropy: Tensor


class LogProbs(NamedTuple):
    """An operator's results, by name."""

    log_prob: Tensor
    entropy: Tensor
    logsumexp: Tensor
    is_top1: Tensor


class SegmentationSums(NamedTuple):
    """An operator's results, by name."""

    intersection: Tensor
    predicted: Tensor
    labelled: Tensor
    cross_entropy: Tensor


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
    """The triplet loss over triplets that are mined from the labels of a batch.

    Each row is an anchor. Its positives are the other rows with its label, and its negatives are
    the rest. A triplet costs

        max(d(anchor, positive) - d(anchor, negative) + margin, 0)

    docs/embeddings.md has the rules for ties, memory banks and several ranks.

    Args:
        embeddings: `[N, D]`.
        labels: `[N]`. They are only compared, so any integer will do and none is ignored.
        margin: How much farther the negative should be. It is any finite number.
        mining: "hard" takes each anchor's farthest positive and nearest negative. "semihard" takes,
            for each positive, the nearest negative beyond it, or else the farthest. "all" takes
            every triplet, and without `soft` averages over those that cost more than 0.
        distance: "euclidean", "squared" or "cosine", which is `1 - cos(x, y)`.
        soft: Whether a softplus takes the place of `max(x, 0)`.
        ref_embeddings: `[M, D]`. If it is given, positives and negatives come from there alone.
        ref_labels: `[M]`, the labels of `ref_embeddings`.
        ref_offset: Anchor `i` is row `ref_offset + i` of the references, and so not its own
            positive. With -1 the anchors are not among them.

    Returns:
        The mean cost of the triplets, a scalar. It is 0 if there is none.

    Example:
        >>> embeddings = torch.randn(6, 37, requires_grad=True)
        >>> labels = torch.tensor([0, 0, 1, 1, 2, 2])
        >>> loss = lossops.batch_triplet_loss(embeddings, labels, margin=0.2)
        >>> loss.backward()
    """
    if not torch.jit.is_scripting():
        if has_dtensor(embeddings, labels, ref_embeddings, ref_labels):
            return on_dtensors(
                batch_triplet_loss,
                embeddings,
                labels,
                margin,
                mining,
                distance,
                soft,
                ref_embeddings,
                ref_labels,
                ref_offset,
            )
    return _batch_triplet_loss(
        embeddings, labels, margin, mining, distance, soft, ref_embeddings, ref_labels, ref_offset
    )


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
    expected_grad: float | None = None,
) -> Tensor:
    """The cross-entropy of independent yes-or-no labels, as `F.binary_cross_entropy_with_logits`.

        loss = weight * (pos_weight * target * softplus(-input) + (1 - target) * softplus(input))

    Args:
        input: Logits, of any shape.
        target: Of the input's shape, in [0, 1]. It has any real type, or bool.
        weight: It broadcasts to `input`, and may be bool. An element of weight 0 adds nothing.
        reduction: "mean", "sum" or "none".
        pos_weight: The factor of the positive class. It broadcasts to `input`.
        expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
            when accumulating over `k` batches. Forward then writes the gradients too, and the
            inputs are read once. A wrong value only costs time.

    Returns:
        A scalar, or with reduction "none" a tensor of the input's shape.

    Example:
        >>> logits, present = torch.randn(6, 37, requires_grad=True), torch.rand(6, 37) < 0.2
        >>> loss = lossops.binary_cross_entropy_with_logits(logits, present)
        >>> loss.backward()
    """
    if not torch.jit.is_scripting():
        if has_dtensor(input, target, weight, pos_weight):
            return on_dtensors(
                binary_cross_entropy_with_logits,
                input,
                target,
                weight,
                reduction,
                pos_weight,
                expected_grad,
            )
    return _binary_cross_entropy_with_logits(
        input,
        target,
        weight,
        reduction,
        pos_weight,
        None if is_dynamo_compiling() else hint(expected_grad),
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
    """CenterNet's three terms straight from boxes, with no target heatmap stored.

    With `heatmap, index, size, offset` from `centernet_targets`, and `n = max(1, slots in use)`:

        focal = gaussian_focal_loss(logits, heatmap, from_logits=True, normalizer=n)
        wh    = indexed_l1_loss(pred_wh, index, size, normalizer=n)
        reg   = indexed_l1_loss(pred_reg, index, offset, normalizer=n)

    Args:
        logits: The predicted heatmap before its sigmoid, `[B, C, H, W]`.
        pred_wh: The predicted sizes in cells, `[B, 2, H, W]`.
        pred_reg: The predicted offsets in cells, `[B, 2, H, W]`.
        boxes: `[B, K, 4]`: `x1, y1, x2, y2` in pixels. A box that has no area, is inverted, is not
            finite or has its centre off the map is an empty slot.
        labels: `[B, K]`: each box's class, or -1 in an empty slot.
        min_overlap: The overlap with the true box that sets a Gaussian's radius, in (0, 1].
        min_radius: The smallest radius of a Gaussian, in cells.
        radius_rule: "original" for the radius of CenterNet's own code, or "exact" for the smaller
            one that keeps `min_overlap`.
        normalizer: Replaces the divisor of the mean, such as by a count over several batches or
            ranks. It has one element, gets no gradient, and counts as 1 if it is 0. It may be a
            plain number.
        stride: The pixels to a cell of the heatmap. Sizes and offsets stay in cells.

    Returns:
        The unweighted scalars `focal`, `wh` and `reg`.

    Example:
        >>> logits = torch.randn(1, 3, 9, 11, requires_grad=True)
        >>> wh, reg = torch.rand(2, 1, 2, 9, 11)
        >>> boxes = torch.tensor([[[4.0, 2.0, 30.0, 28.0], [20.0, 10.0, 40.0, 19.0]]])
        >>> labels = torch.tensor([[2, 0]])
        >>> terms = lossops.centernet_box_loss(logits, wh, reg, boxes, labels, stride=4)
        >>> (terms[0] + 0.1 * terms[1] + terms[2]).backward()
    """
    if not torch.jit.is_scripting():
        if has_dtensor(logits, pred_wh, pred_reg, boxes, labels, normalizer):
            return on_dtensors(
                centernet_box_loss,
                logits,
                pred_wh,
                pred_reg,
                boxes,
                labels,
                min_overlap,
                min_radius,
                radius_rule,
                normalizer,
                stride,
            )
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


def centernet_decode(
    heatmap: Tensor,
    pred_wh: Tensor,
    pred_reg: Tensor,
    k: int = 100,
    kernel: int = 3,
    from_logits: bool = False,
    stride: float = 1.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """The boxes at the peaks that `heatmap_peaks` finds, best first.

    With `wh` and `reg` read at a peak's cell `(x, y)`, and no clipping:

        centre = (x, y) + reg
        box    = stride * (centre - wh / 2, centre + wh / 2)

    Args:
        heatmap: `[B, C, H, W]`.
        pred_wh: The predicted sizes in cells, `[B, 2, H, W]`.
        pred_reg: The predicted offsets in cells, `[B, 2, H, W]`.
        k: The slots for each image.
        kernel: The side of a peak's neighbourhood. It is odd.
        from_logits: Whether the scores are the sigmoid of the heatmap.
        stride: The pixels to a cell of the heatmap. Sizes and offsets stay in cells.

    Returns:
        `boxes`, `[B, k, 4]`, as `x1, y1, x2, y2` in pixels; and `scores` and `labels`, `[B, k]`.
        Slots beyond the last peak have zeros and label -1. None has a gradient.

    Example:
        >>> heatmap = torch.zeros(1, 2, 5, 7)
        >>> heatmap[0, 1, 2, 3] = 0.75
        >>> wh, reg = torch.full((1, 2, 5, 7), 2.0), torch.full((1, 2, 5, 7), 0.5)
        >>> boxes, scores, labels = lossops.centernet_decode(heatmap, wh, reg, k=1, stride=4)
        >>> boxes.tolist(), scores.tolist(), labels.tolist()
        ([[[10.0, 6.0, 18.0, 14.0]]], [[0.75]], [[1]])
    """
    if not torch.jit.is_scripting():
        if has_dtensor(heatmap, pred_wh, pred_reg):
            return on_dtensors(
                centernet_decode, heatmap, pred_wh, pred_reg, k, kernel, from_logits, stride
            )
    return _centernet_decode(heatmap, pred_wh, pred_reg, k, kernel, from_logits, stride)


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
    """CenterNet's loss (Zhou et al., 2019) on dense targets: a focal term and two L1 terms.

    With `p = clamp(pred_hm, 1e-6, 1 - 1e-6)` and `t = gt_hm`:

        focal = -sum(t == 1 ? (1 - p)^2 * log(p) : (1 - t)^4 * p^2 * log(1 - p))
        wh    = sum(abs(pred_wh - gt_wh)) over the cells where mask == 1, and reg likewise
        loss  = (focal + wh_weight * wh + reg_weight * reg) / max(1, count(t == 1))

    Args:
        pred_hm: The predicted heatmap, `[B, C, H, W]`.
        gt_hm: The target heatmap, `[B, C, H, W]`, which is 1 at each object.
        pred_wh: The predicted sizes, `[B, any, H, W]`.
        gt_wh: The target sizes, of the shape of `pred_wh`.
        pred_reg: The predicted offsets, `[B, any, H, W]`.
        gt_reg: The target offsets, of the shape of `pred_reg`.
        mask: `[B, 1, H, W]` or `[B, H, W]`: 1 or true where sizes and offsets count.
        wh_weight: The factor of the size term.
        reg_weight: The factor of the offset term.
        from_logits: Whether `p = sigmoid(pred_hm)`, with no clamp, so that a confidently wrong cell
            keeps its gradient.
        expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
            when accumulating over `k` batches. Forward then writes the gradients too, and the
            inputs are read once. A wrong value only costs time.

    Returns:
        A scalar.

    Example:
        >>> hm = torch.randn(2, 3, 5, 7, requires_grad=True)
        >>> wh, gt_wh, reg, gt_reg = torch.rand(4, 2, 2, 5, 7)
        >>> mask = torch.rand(2, 1, 5, 7) < 0.1
        >>> gt_hm = torch.rand(2, 3, 5, 7).masked_fill(mask, 1)
        >>> loss = lossops.centernet_loss(hm, gt_hm, wh, gt_wh, reg, gt_reg, mask, from_logits=True)
        >>> loss.backward()
    """
    if not torch.jit.is_scripting():
        if has_dtensor(pred_hm, gt_hm, pred_wh, gt_wh, pred_reg, gt_reg, mask):
            return on_dtensors(
                centernet_loss,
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
        None if is_dynamo_compiling() else hint(expected_grad),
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
    """CenterNet's training targets: a heatmap of Gaussians, and each box's cell, size and offset.

    With the boxes divided by `stride`, `c` a box's centre and `(x, y) = floor(c)`:

        index = y * width + x,  wh = (x2 - x1, y2 - y1),  reg = c - floor(c)
        r     = max(min_radius, floor(radius)),  sigma = (2 * r + 1) / 6

    A box draws `exp(-(dx^2 + dy^2) / (2 * sigma^2))` up to `r` cells from `(x, y)` on each axis,
    and the heatmap is the maximum over a class's boxes. docs/detection.md gives the radius.

    Args:
        boxes: `[B, K, 4]`: `x1, y1, x2, y2` in pixels. A box that has no area, is inverted, is not
            finite or has its centre off the map is an empty slot.
        labels: `[B, K]`: each box's class, or -1 in an empty slot.
        num_classes: The channels of the heatmap.
        height: The rows of the heatmap.
        width: The columns of the heatmap.
        min_overlap: The overlap with the true box that sets a Gaussian's radius, in (0, 1].
        min_radius: The smallest radius of a Gaussian, in cells.
        radius_rule: "original" for the radius of CenterNet's own code, or "exact" for the smaller
            one that keeps `min_overlap`.
        stride: The pixels to a cell of the heatmap. Sizes and offsets stay in cells.

    Returns:
        `heatmap`, `[B, num_classes, height, width]` in float32; `index`, `[B, K]`; and `wh` and
        `reg`, `[B, K, 2]`. An empty slot has index -1 and zeros. None has a gradient.

    Example:
        >>> boxes = torch.tensor([[[1.0, 0.0, 8.0, 6.0], [0.0, 0.0, 0.0, 0.0]]])
        >>> labels = torch.tensor([[1, -1]])
        >>> heatmap, index, wh, reg = lossops.centernet_targets(boxes, labels, 2, 8, 10)
        >>> index.tolist(), wh[0, 0].tolist(), reg[0, 0].tolist()
        ([[34, -1]], [7.0, 6.0], [0.5, 0.0])
    """
    if not torch.jit.is_scripting():
        if has_dtensor(boxes, labels):
            return on_dtensors(
                centernet_targets,
                boxes,
                labels,
                num_classes,
                height,
                width,
                min_overlap,
                min_radius,
                radius_rule,
                stride,
            )
    return _centernet_targets(
        boxes, labels, num_classes, height, width, min_overlap, min_radius, radius_rule, stride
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
    """The hinge embedding loss of the Euclidean distance between two rows, in one pass.

        d    = norm(input1 - input2 + eps, 2) over the last dimension
        loss = (target != 1 ? max(margin - d, 0) : 0) + (target != -1 ? d : 0)

    Args:
        input1: Embeddings, `[..., D]`.
        input2: `[..., D]`. It has as many dimensions as `input1`, and the two broadcast.
        target: `[...]`, exactly the shape of `d`: 1 or true for a similar pair, and -1 or false for
            a dissimilar one.
        margin: The distance from which a dissimilar pair costs nothing.
        eps: Added to each difference before the norm.
        squared: Whether each of the two terms is half its square (Hadsell et al., 2006).
        reduction: "mean", "sum" or "none".
        expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
            when accumulating over `k` batches. Forward then writes the gradients too, and the
            inputs are read once. A wrong value only costs time.

    Returns:
        A scalar, or with reduction "none" one loss for each pair, `[...]`.

    Example:
        >>> left = torch.randn(6, 37, requires_grad=True)
        >>> right, similar = torch.randn(6, 37), torch.arange(6) < 3
        >>> loss = lossops.contrastive_loss(left, right, similar, margin=10.0)
        >>> loss.backward()
    """
    if not torch.jit.is_scripting():
        if has_dtensor(input1, input2, target):
            return on_dtensors(
                contrastive_loss,
                input1,
                input2,
                target,
                margin,
                eps,
                squared,
                reduction,
                expected_grad,
            )
    return _contrastive_loss(
        input1,
        input2,
        target,
        margin,
        eps,
        squared,
        reduction,
        None if is_dynamo_compiling() else hint(expected_grad),
    )


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    normalizer: TensorOrNumber = None,
    expected_grad: float | None = None,
) -> Tensor:
    """The cross-entropy of logits and their labels or probabilities, as `F.cross_entropy`.

    With `p = softmax(input)` over the classes, and `q` the target distribution after smoothing:

        loss = -sum over c of weight[c] * q[c] * log(p[c])

    The mean divides by the sum of `weight[label]` over the labels that count, or for probabilities
    by the number of positions.

    Args:
        input: Logits: `[C]`, `[N, C]` or `[N, C, d1, ...]`.
        target: Labels, of the input's shape without `C`, or probabilities, of the input's shape.
        weight: The weight of each class, `[C]`, or 1 if it is left out.
        ignore_index: A label that does not count. It must be negative with probabilities.
        reduction: "mean", "sum" or "none".
        label_smoothing: The share of the target that is spread evenly over the classes, in [0, 1].
        normalizer: Replaces the divisor of the mean, such as by a count over several batches or
            ranks. It has one element, gets no gradient, and counts as 1 if it is 0. It may be a
            plain number.
        expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
            when accumulating over `k` batches. Forward then writes the gradients too, and the
            inputs are read once. A wrong value only costs time.

    Returns:
        A scalar, or with reduction "none" a tensor of the input's shape without `C`.

    Example:
        >>> logits = torch.randn(6, 37, requires_grad=True)
        >>> labels = torch.randint(37, (6,))
        >>> loss = lossops.cross_entropy(logits, labels, label_smoothing=0.1)
        >>> loss.backward()
    """
    if not torch.jit.is_scripting():
        if has_dtensor(input, target, weight, normalizer):
            return on_dtensors(
                cross_entropy,
                input,
                target,
                weight,
                ignore_index,
                reduction,
                label_smoothing,
                normalizer,
                expected_grad,
            )
    return _cross_entropy(
        input,
        target,
        weight,
        ignore_index,
        reduction,
        label_smoothing,
        as_tensor(normalizer, [input]),
        None if is_dynamo_compiling() else hint(expected_grad),
    )


def dice_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    include_background: bool = True,
    batch: bool = False,
    smooth: float = 1e-5,
    alpha: float = 0.5,
    beta: float = 0.5,
) -> DiceCrossEntropy:
    """The soft Dice or Tversky loss and the cross-entropy, in one read of the logits.

    With `I`, `P` and `L` the intersection, predicted and labelled sums of `segmentation_sums`:

        dice = 1 - mean((I + smooth / 2) / (I + alpha * (P - I) + beta * (L - I) + smooth / 2))

    The mean is over images and classes. With the default `alpha` and `beta` the quotient is
    `(2 * I + smooth) / (P + L + smooth)`.

    Args:
        input: Logits, `[B, C, d1, ...]`, with at least 2 classes.
        target: Labels, `[B, d1, ...]` or `[B, 1, d1, ...]`, as integers or whole floating numbers.
        weight: The weight of each class in the cross-entropy alone, `[C]`. It gets no gradient.
        ignore_index: A label whose positions add to nothing.
        include_background: Whether class 0 is in the mean of `dice`.
        batch: Whether the sums are first added over the images.
        smooth: At least 0. It gives a class that is absent, and not predicted, a loss of 0.
        alpha: The weight of false positives, at least 0.
        beta: The weight of false negatives, at least 0.

    Returns:
        The scalars `dice` and `cross_entropy`, which is 0 if no position counts.

    Example:
        >>> logits = torch.randn(2, 3, 5, 7, requires_grad=True)
        >>> labels = torch.randint(3, (2, 5, 7))
        >>> terms = lossops.dice_cross_entropy(logits, labels, include_background=False)
        >>> (terms.dice + terms.cross_entropy).backward()
    """
    if not torch.jit.is_scripting():
        if has_dtensor(input, target, weight):
            return on_dtensors(
                dice_cross_entropy,
                input,
                target,
                weight,
                ignore_index,
                include_background,
                batch,
                smooth,
                alpha,
                beta,
            )
    dice, cross_entropy = _dice_cross_entropy(
        input, target, weight, ignore_index, include_background, batch, smooth, alpha, beta
    )
    return DiceCrossEntropy(dice, cross_entropy)


def distillation_loss(
    input: Tensor,
    teacher: Tensor,
    temperature: float = 1.0,
    beta: float = 0.0,
    mask: Tensor | None = None,
    normalizer: TensorOrNumber = None,
    reduction: str = "mean",
    expected_grad: float | None = None,
) -> Tensor:
    """The divergence of a student's softmax from a teacher's, with neither of them stored.

    With `p = softmax(input / temperature)`, `q` the teacher's, and `m = beta * q + (1 - beta) * p`:

        beta = 0:  KL(q || p)
        beta = 1:  KL(p || q)
        between:   beta * KL(q || m) + (1 - beta) * KL(p || m)

    There is no factor of `temperature^2`. The mean divides by the rows that count, or by 1.

    Args:
        input: The student's logits, `[..., V]`.
        teacher: The teacher's logits, of the same shape. They get no gradient.
        temperature: Both sets of logits are divided by this. It is above 0.
        beta: Chooses the divergence, in [0, 1].
        mask: `[...]`, of any real type, or bool. A row where it is 0 does not count.
        normalizer: Replaces the divisor of the mean, such as by a count over several batches or
            ranks. It has one element, gets no gradient, and counts as 1 if it is 0. It may be a
            plain number.
        reduction: "mean", "sum" or "none".
        expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
            when accumulating over `k` batches. Forward then writes the gradients too, and the
            inputs are read once. A wrong value only costs time.

    Returns:
        A scalar, or with reduction "none" a tensor of shape `[...]`.

    Example:
        >>> student = torch.randn(2, 3, 37, requires_grad=True)
        >>> teacher = torch.randn(2, 3, 37)
        >>> loss = lossops.distillation_loss(student, teacher, temperature=2.0, beta=0.5)
        >>> loss.backward()
    """
    if not torch.jit.is_scripting():
        if has_dtensor(input, teacher, mask, normalizer):
            return on_dtensors(
                distillation_loss,
                input,
                teacher,
                temperature,
                beta,
                mask,
                normalizer,
                reduction,
                expected_grad,
            )
    return _distillation_loss(
        input,
        teacher,
        temperature,
        beta,
        mask,
        as_tensor(normalizer, [input]),
        reduction,
        None if is_dynamo_compiling() else hint(expected_grad),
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

    With `p = clamp(input, eps, 1 - eps)` and `t = target`:

        loss = -(t == 1 ? (1 - p)^alpha * log(p) : abs(1 - t)^beta * p^alpha * log(1 - p))

    The mean divides by `max(1, count(t == 1))`.

    Args:
        input: Probabilities or logits, of any shape.
        target: A floating heatmap of the input's shape.
        alpha: The exponent that turns easy cells down, at least 0. Others than 2 are slower.
        beta: The exponent that spares cells near an object, at least 0. Others than 4 are slower.
        from_logits: Whether `p = sigmoid(input)`, with no clamp.
        eps: The distance that probabilities keep from 0 and 1, in [0, 0.5].
        normalizer: Replaces the divisor of the mean, such as by a count over several batches or
            ranks. It has one element, gets no gradient, and counts as 1 if it is 0. It may be a
            plain number.
        reduction: "mean", "sum" or "none".
        expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
            when accumulating over `k` batches. Forward then writes the gradients too, and the
            inputs are read once. A wrong value only costs time.

    Returns:
        A scalar, or with reduction "none" a tensor of the input's shape.

    Example:
        >>> logits = torch.randn(2, 3, 5, 7, requires_grad=True)
        >>> heatmap = (1.1 * torch.rand(2, 3, 5, 7)).clamp(max=1)
        >>> loss = lossops.gaussian_focal_loss(logits, heatmap, from_logits=True)
        >>> loss.backward()
    """
    if not torch.jit.is_scripting():
        if has_dtensor(input, target, normalizer):
            return on_dtensors(
                gaussian_focal_loss,
                input,
                target,
                alpha,
                beta,
                from_logits,
                eps,
                normalizer,
                reduction,
                expected_grad,
            )
    return _gaussian_focal_loss(
        input,
        target,
        alpha,
        beta,
        from_logits,
        eps,
        as_tensor(normalizer, [input]),
        reduction,
        None if is_dynamo_compiling() else hint(expected_grad),
    )


def heatmap_peaks(
    heatmap: Tensor, k: int = 100, kernel: int = 3, from_logits: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """The `k` highest local maxima of each image, best first.

    A peak is a cell that equals the maximum of its `kernel` by `kernel` neighbourhood, so every
    cell of a plateau is one. Ties go to the lowest class, row and column. A NaN is no peak.

    Args:
        heatmap: `[B, C, H, W]`.
        k: The slots for each image.
        kernel: The side of the neighbourhood. It is odd.
        from_logits: Whether the scores are the sigmoid of the heatmap.

    Returns:
        `scores` in float32, `labels`, and `index`, which is `y * W + x`, each `[B, k]`. Slots
        beyond the last peak have score 0, label -1 and index -1. None has a gradient.

    Example:
        >>> heatmap = torch.zeros(1, 2, 5, 7)
        >>> heatmap[0, 1, 2, 3], heatmap[0, 0, 4, 6] = 0.75, 0.5
        >>> scores, labels, index = lossops.heatmap_peaks(heatmap, k=2)
        >>> scores.tolist(), labels.tolist(), index.tolist()
        ([[0.75, 0.5]], [[1, 0]], [[17, 34]])
    """
    if not torch.jit.is_scripting():
        if has_dtensor(heatmap):
            return on_dtensors(heatmap_peaks, heatmap, k, kernel, from_logits)
    return _heatmap_peaks(heatmap, k, kernel, from_logits)


def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    reduction: str = "mean",
    expected_grad: float | None = None,
) -> Tensor:
    """A loss on distances: similar pairs should be close, and others a margin apart.

        loss = (target != 1 ? max(margin - input, 0) : 0) + (target != -1 ? input : 0)

    Args:
        input: Distances, of any shape.
        target: 1 for a similar pair and -1 for a dissimilar one. It broadcasts with `input`.
        margin: The distance from which a dissimilar pair costs nothing.
        reduction: "mean", "sum" or "none".
        expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
            when accumulating over `k` batches. Forward then writes the gradients too, and the
            inputs are read once. A wrong value only costs time.

    Returns:
        A scalar, or with reduction "none" a tensor of the broadcast shape.

    Example:
        >>> distances = torch.rand(37, requires_grad=True)
        >>> signs = torch.randn(37).sign()
        >>> loss = lossops.hinge_embedding_loss(distances, signs, margin=0.5)
        >>> loss.backward()
    """
    if not torch.jit.is_scripting():
        if has_dtensor(input, target):
            return on_dtensors(
                hinge_embedding_loss, input, target, margin, reduction, expected_grad
            )
    return _hinge_embedding_loss(
        input, target, margin, reduction, None if is_dynamo_compiling() else hint(expected_grad)
    )


def indexed_l1_loss(
    input: Tensor,
    index: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    normalizer: TensorOrNumber = None,
    reduction: str = "mean",
) -> Tensor:
    """The L1 loss of a regression map, read only at the cells that hold objects.

    With `index[b, k] = y * W + x`:

        loss[b, k, c] = weight[b, k, c] * abs(input[b, c, y, x] - target[b, k, c])

    The mean divides by `max(1, count(index >= 0))`.

    Args:
        input: The regression map, `[B, C, H, W]`.
        index: `[B, K]`: each object's cell, or -1 in an empty slot. Slots may share a cell.
        target: `[B, K, C]`.
        weight: `[B, K]`, or three dimensions that broadcast to `[B, K, C]`. It may be bool. An
            element of weight 0 adds nothing, but its slot stays in the divisor.
        normalizer: Replaces the divisor of the mean, such as by a count over several batches or
            ranks. It has one element, gets no gradient, and counts as 1 if it is 0. It may be a
            plain number.
        reduction: "mean", "sum" or "none".

    Returns:
        A scalar, or with reduction "none" `[B, K, C]`.

    Example:
        >>> pred_wh = torch.randn(2, 2, 5, 7, requires_grad=True)
        >>> index, wh = torch.tensor([[3, 20, -1], [8, 8, 34]]), torch.rand(2, 3, 2)
        >>> loss = lossops.indexed_l1_loss(pred_wh, index, wh)
        >>> loss.backward()
    """
    if not torch.jit.is_scripting():
        if has_dtensor(input, index, target, weight, normalizer):
            return on_dtensors(indexed_l1_loss, input, index, target, weight, normalizer, reduction)
    return _indexed_l1_loss(input, index, target, weight, as_tensor(normalizer, [input]), reduction)


def info_nce_loss(
    query: Tensor,
    keys: Tensor,
    temperature: float = 0.05,
    scale: Tensor | None = None,
    symmetric: bool = False,
    normalize: bool = True,
    key_ids: Tensor | None = None,
    reduction: str = "mean",
    chunk_size: int | None = None,
) -> Tensor:
    """The loss of CLIP and of sentence embeddings: each query must pick out its own key.

        z    = normalize(query) @ normalize(keys).T / temperature
        loss = cross_entropy(z, arange(N))

    The similarities are made a chunk of queries at a time, so memory does not grow with `N * M`.

    Args:
        query: `[N, D]`.
        keys: `[M, D]` with `M >= N`, of the query's type. Key `i` is the positive of query `i`, and
            all others are its negatives. Beside a half query they may be float32.
        temperature: The similarities are divided by this. It is above 0.
        scale: One element that replaces `1 / temperature`, and gets a gradient. For CLIP it is
            `logit_scale.exp()`.
        symmetric: Whether row `i`'s loss is the mean of that of query `i` and that of key `i`
            against the `N` queries.
        normalize: Whether to use unit vectors, which are rounded to the query's type. A zero vector
            stays 0.
        key_ids: Integers, `[M]`. Query `i` and key `j != i` do not meet if `key_ids[j] ==
            key_ids[i]`.
        reduction: "mean", "sum" or "none".
        chunk_size: The most rows whose logits exist at a time. By default memory is bounded.

    Returns:
        A scalar, or with reduction "none" a tensor of shape `[N]`.

    Example:
        >>> query = torch.randn(6, 8, requires_grad=True)
        >>> keys, ids = torch.randn(9, 8), torch.randint(7, (9,))
        >>> loss = lossops.info_nce_loss(query, keys, key_ids=ids, symmetric=True)
        >>> loss.backward()
    """
    if not torch.jit.is_scripting():
        if has_dtensor(query, keys, scale, key_ids):
            return on_dtensors(
                info_nce_loss,
                query,
                keys,
                temperature,
                scale,
                symmetric,
                normalize,
                key_ids,
                reduction,
                chunk_size,
            )
    return _info_nce_loss(
        query, keys, temperature, scale, symmetric, normalize, key_ids, reduction, chunk_size
    )


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    epsilon: float = 0.0,
    z_loss: float = 0.0,
    logit_scale: float = 1.0,
    softcap: float | None = None,
    normalizer: TensorOrNumber = None,
    chunk_size: int | None = None,
) -> Tensor:
    """A linear head and its cross-entropy, by chunks of logits in float32.

        z    = logit_scale * (input @ linear_weight.T + linear_bias)
        z    = softcap * tanh(z / softcap), if softcap is given
        loss = poly_loss(z, target, epsilon, weight, ...) + z_loss * logsumexp(z)^2

    The mean divides by the sum of `weight[label]` over the labels that count.

    Args:
        input: Hidden states, `[..., H]`.
        linear_weight: The head's weight, `[V, H]`, of the input's type. Beside a half input it may
            be float32, as under autocast, and then its gradient is never rounded to half.
        target: Labels, `[...]`. Nothing is shifted.
        linear_bias: The head's bias, `[V]`. A class whose bias is -inf is masked.
        weight: The weight of each class, `[V]`, or 1 if it is left out. It gets no gradient.
        reduction: "mean", "sum" or "none".
        ignore_index: A label that does not count.
        label_smoothing: The share of the target that is spread evenly over the classes, in [0, 1].
        epsilon: The factor of the Poly-1 term. With 0 the loss is cross-entropy.
        z_loss: The factor of the squared logsumexp of each row that counts, at least 0.
        logit_scale: The factor of the logits, before any soft cap. It is above 0.
        softcap: The bound of the logits' magnitude, above 0.
        normalizer: Replaces the divisor of the mean, such as by a count over several batches or
            ranks. It has one element, gets no gradient, and counts as 1 if it is 0. It may be a
            plain number.
        chunk_size: The most rows whose logits exist at a time. By default memory is bounded.

    Returns:
        A scalar, or with reduction "none" a tensor of the target's shape.

    Example:
        >>> hidden = torch.randn(2, 3, 8, requires_grad=True)
        >>> head, labels = torch.randn(37, 8), torch.randint(37, (2, 3))
        >>> loss = lossops.linear_cross_entropy(hidden, head, labels, z_loss=1e-4)
        >>> loss.backward()
    """
    if not torch.jit.is_scripting():
        if has_dtensor(input, linear_weight, target, linear_bias, weight, normalizer):
            return on_dtensors(
                linear_cross_entropy,
                input,
                linear_weight,
                target,
                linear_bias,
                weight,
                reduction,
                ignore_index,
                label_smoothing,
                epsilon,
                z_loss,
                logit_scale,
                softcap,
                normalizer,
                chunk_size,
            )
    return _linear_cross_entropy(
        input,
        linear_weight,
        target,
        linear_bias,
        weight,
        reduction,
        ignore_index,
        label_smoothing,
        epsilon,
        z_loss,
        logit_scale,
        softcap,
        as_tensor(normalizer, [input, linear_weight]),
        chunk_size,
    )


def linear_log_probs(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    linear_bias: Tensor | None = None,
    temperature: float = 1.0,
    logit_scale: float = 1.0,
    softcap: float | None = None,
    ignore_index: int = -100,
    chunk_size: int | None = None,
) -> LogProbs:
    """Each label's log-probability under a linear head, by chunks of logits in float32.

        z = logit_scale * (input @ linear_weight.T + linear_bias)
        z = softcap * tanh(z / softcap), if softcap is given
        p = softmax(z / temperature)

    Preference and policy losses are a few lines of PyTorch on these results.

    Args:
        input: Hidden states, `[..., H]`.
        linear_weight: The head's weight, `[V, H]`, of the input's type. Beside a half input it may
            be float32, as under autocast, and then its gradient is never rounded to half.
        target: Labels, `[...]`. Nothing is shifted.
        linear_bias: The head's bias, `[V]`. A class whose bias is -inf is masked.
        temperature: The logits are divided by this last. It is above 0.
        logit_scale: The factor of the logits, before any soft cap. It is above 0.
        softcap: The bound of the logits' magnitude, above 0.
        ignore_index: A label whose row gives 0, 0, 0 and false.
        chunk_size: The most rows whose logits exist at a time. By default memory is bounded.

    Returns:
        `log_prob`, `entropy` and `logsumexp`, which are differentiable, and `is_top1`, which says
        whether no logit is above the label's. Each has the target's shape.

    Example:
        >>> hidden = torch.randn(2, 3, 8, requires_grad=True)
        >>> head, labels = torch.randn(37, 8), torch.randint(37, (2, 3))
        >>> results = lossops.linear_log_probs(hidden, head, labels, temperature=0.7)
        >>> results.log_prob.sum().backward()
    """
    if not torch.jit.is_scripting():
        if has_dtensor(input, linear_weight, target, linear_bias):
            return on_dtensors(
                linear_log_probs,
                input,
                linear_weight,
                target,
                linear_bias,
                temperature,
                logit_scale,
                softcap,
                ignore_index,
                chunk_size,
            )
    log_prob, entropy, logsumexp, is_top1 = _linear_log_probs(
        input,
        linear_weight,
        target,
        linear_bias,
        temperature,
        logit_scale,
        softcap,
        ignore_index,
        chunk_size,
    )
    return LogProbs(log_prob, entropy, logsumexp, is_top1)


def log_probs(
    input: Tensor,
    target: Tensor,
    temperature: float = 1.0,
    softcap: float | None = None,
    ignore_index: int = -100,
) -> LogProbs:
    """Each label's log-probability under logits whose classes are last, with no softmax stored.

        z = softcap * tanh(input / softcap), if softcap is given, and otherwise input
        p = softmax(z / temperature)

    Preference and policy losses are a few lines of PyTorch on these results.

    Args:
        input: Logits, `[..., V]`. A class whose logit is -inf is masked.
        target: Labels, `[...]`. Nothing is shifted.
        temperature: The logits are divided by this last. It is above 0.
        softcap: The bound of the logits' magnitude, above 0.
        ignore_index: A label whose row gives 0, 0, 0 and false.

    Returns:
        `log_prob`, `entropy` and `logsumexp`, which are differentiable, and `is_top1`, which says
        whether no logit is above the label's. Each has the target's shape.

    Example:
        >>> logits = torch.randn(2, 3, 37, requires_grad=True)
        >>> labels = torch.randint(37, (2, 3))
        >>> results = lossops.log_probs(logits, labels, temperature=0.7)
        >>> (results.log_prob + 0.01 * results.entropy).sum().backward()
    """
    if not torch.jit.is_scripting():
        if has_dtensor(input, target):
            return on_dtensors(log_probs, input, target, temperature, softcap, ignore_index)
    log_prob, entropy, logsumexp, is_top1 = _log_probs(
        input, target, temperature, softcap, ignore_index
    )
    return LogProbs(log_prob, entropy, logsumexp, is_top1)


def logistic_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor | None = None,
    margin: TensorOrNumber = None,
    reduction: str = "mean",
    expected_grad: float | None = None,
) -> Tensor:
    """The pairwise logistic loss of RankNet, BPR and reward models.

        loss = softplus(-target * (input1 - input2) + margin)

    All four tensors broadcast, and the result is stored only if the reduction is "none".

    Args:
        input1: Scores, of any shape.
        input2: The scores to compare them with.
        target: 1 or true where `input1` should rank higher, and -1 or false where `input2` should.
            It is 1 if it is left out.
        margin: The lead that is asked of each pair, and 0 if it is left out. It may be a plain
            number.
        reduction: "mean", "sum" or "none".
        expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
            when accumulating over `k` batches. Forward then writes the gradients too, and the
            inputs are read once. A wrong value only costs time.

    Returns:
        A scalar, or with reduction "none" a tensor of the broadcast shape.

    Example:
        >>> chosen = torch.randn(37, requires_grad=True)
        >>> rejected = torch.randn(37)
        >>> loss = lossops.logistic_ranking_loss(chosen, rejected, margin=0.5)
        >>> loss.backward()
    """
    if not torch.jit.is_scripting():
        if has_dtensor(input1, input2, target, margin):
            return on_dtensors(
                logistic_ranking_loss, input1, input2, target, margin, reduction, expected_grad
            )
    return _logistic_ranking_loss(
        input1,
        input2,
        target,
        as_tensor(margin, [input1, input2]),
        reduction,
        None if is_dynamo_compiling() else hint(expected_grad),
    )


def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0.0,
    reduction: str = "mean",
    expected_grad: float | None = None,
) -> Tensor:
    """A hinge on the difference of two scores, one of which should rank higher.

        loss = max(-target * (input1 - input2) + margin, 0)

    The three tensors have the same number of dimensions, and broadcast. All pairs of `[N, 1]` and
    `[1, M]` take O(N + M) memory, unless the reduction is "none".

    Args:
        input1: Scores, of any shape.
        input2: The scores to compare them with.
        target: 1 where `input1` should rank higher, and -1 where `input2` should.
        margin: The lead from which a pair costs nothing.
        reduction: "mean", "sum" or "none".
        expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
            when accumulating over `k` batches. Forward then writes the gradients too, and the
            inputs are read once. A wrong value only costs time.

    Returns:
        A scalar, or with reduction "none" a tensor of the broadcast shape.

    Example:
        >>> first = torch.randn(37, requires_grad=True)
        >>> second, signs = torch.randn(37), torch.randn(37).sign()
        >>> loss = lossops.margin_ranking_loss(first, second, signs, margin=0.1)
        >>> loss.backward()
    """
    if not torch.jit.is_scripting():
        if has_dtensor(input1, input2, target):
            return on_dtensors(
                margin_ranking_loss, input1, input2, target, margin, reduction, expected_grad
            )
    return _margin_ranking_loss(
        input1,
        input2,
        target,
        margin,
        reduction,
        None if is_dynamo_compiling() else hint(expected_grad),
    )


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
    """The sigmoid focal loss (Lin et al., 2017) with a Poly-1 term.

    With `p = sigmoid(input)`, `t = target` and `BCE` the binary cross-entropy:

        p_t     = t * p + (1 - t) * (1 - p)
        alpha_t = t * alpha + (1 - t) * (1 - alpha)
        loss    = weight * alpha_t * ((1 - p_t)^gamma * BCE + epsilon * (1 - p_t)^(gamma + 1))

    The mean divides by the number of elements, whatever their weights.

    Args:
        input: Logits, of any shape.
        target: Of the input's shape, in [0, 1]. It has any real type, or bool.
        epsilon: The factor of the Poly-1 term. With 0 the loss is the plain focal loss.
        alpha: The weight of the positive class. A negative one makes `alpha_t` 1.
        gamma: The exponent that turns easy elements down. Others than 2 are slower.
        reduction: "mean", "sum" or "none".
        expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
            when accumulating over `k` batches. Forward then writes the gradients too, and the
            inputs are read once. A wrong value only costs time.
        weight: It broadcasts to `input`, and may be bool. An element of weight 0 adds nothing,
            whatever its target holds.
        normalizer: Replaces the divisor of the mean, such as by a count over several batches or
            ranks. It has one element, gets no gradient, and counts as 1 if it is 0. It may be a
            plain number.

    Returns:
        A scalar, or with reduction "none" a tensor of the input's shape.

    Example:
        >>> logits = torch.randn(6, 37, requires_grad=True)
        >>> present = torch.rand(6, 37) < 0.2
        >>> loss = lossops.poly_focal_loss(logits, present, normalizer=present.sum())
        >>> loss.backward()
    """
    check_epsilon("lossops::poly_focal_loss", epsilon)
    if not torch.jit.is_scripting():
        if has_dtensor(input, target, weight, normalizer):
            return on_dtensors(
                poly_focal_loss,
                input,
                target,
                epsilon,
                alpha,
                gamma,
                reduction,
                expected_grad,
                weight,
                normalizer,
            )
    return _poly_focal_loss(
        input,
        target,
        epsilon,
        alpha,
        gamma,
        reduction,
        None if is_dynamo_compiling() else hint(expected_grad),
        weight,
        as_tensor(normalizer, [input]),
    )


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
    """Poly-1 (Leng et al., 2022): cross-entropy plus `epsilon * (1 - p_target)`.

    With `p = softmax(input)` over the classes, and `q` the target distribution after smoothing:

        loss = sum over c of weight[c] * q[c] * (-log(p[c]) + epsilon * (1 - p[c]))

    The mean divides by the sum of `weight[label]` over the labels that count, or for probabilities
    by the number of positions.

    Args:
        input: Logits: `[C]`, `[N, C]` or `[N, C, d1, ...]`.
        target: Labels, of the input's shape without `C`, or probabilities, of the input's shape.
        epsilon: The factor of the Poly-1 term. With 0 the loss is cross-entropy.
        weight: The weight of each class, `[C]`, or 1 if it is left out.
        ignore_index: A label that does not count. It must be negative with probabilities.
        reduction: "mean", "sum" or "none".
        label_smoothing: The share of the target that is spread evenly over the classes, in [0, 1].
        expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
            when accumulating over `k` batches. Forward then writes the gradients too, and the
            inputs are read once. A wrong value only costs time.
        normalizer: Replaces the divisor of the mean, such as by a count over several batches or
            ranks. It has one element, gets no gradient, and counts as 1 if it is 0. It may be a
            plain number.

    Returns:
        A scalar, or with reduction "none" a tensor of the input's shape without `C`.

    Example:
        >>> logits = torch.randn(6, 37, requires_grad=True)
        >>> labels = torch.randint(37, (6,))
        >>> loss = lossops.poly_loss(logits, labels, epsilon=2.0)
        >>> loss.backward()
    """
    check_epsilon("lossops::poly_loss", epsilon)
    if not torch.jit.is_scripting():
        if has_dtensor(input, target, weight, normalizer):
            return on_dtensors(
                poly_loss,
                input,
                target,
                epsilon,
                weight,
                ignore_index,
                reduction,
                label_smoothing,
                expected_grad,
                normalizer,
            )
    return _poly_loss(
        input,
        target,
        epsilon,
        weight,
        ignore_index,
        reduction,
        label_smoothing,
        None if is_dynamo_compiling() else hint(expected_grad),
        as_tensor(normalizer, [input]),
    )


def segmentation_sums(
    input: Tensor, target: Tensor, weight: Tensor | None = None, ignore_index: int = -100
) -> SegmentationSums:
    """The sums that overlap losses are made of, and the cross-entropy, in one read of the logits.

    With `p = softmax(input, 1)`, and sums over the positions of an image that are not ignored:

        intersection[b, c] = sum of p[c] where the label is c
        predicted[b, c]    = sum of p[c]
        labelled[b, c]     = count of the label c

    Args:
        input: Logits, `[B, C, d1, ...]`, with at least 2 classes.
        target: Labels, `[B, d1, ...]` or `[B, 1, d1, ...]`, as integers or whole floating numbers.
        weight: The weight of each class in the cross-entropy, `[C]`. It gets no gradient.
        ignore_index: A label whose positions add to nothing.

    Returns:
        The three sums, of which `labelled` is int64, and `cross_entropy`, the mean as in
        `F.cross_entropy`, or 0 if no position counts.

    Example:
        >>> logits = torch.randn(2, 3, 5, 7, requires_grad=True)
        >>> labels = torch.randint(3, (2, 5, 7))
        >>> sums = lossops.segmentation_sums(logits, labels)
        >>> iou = sums.intersection / (sums.predicted + sums.labelled - sums.intersection)
        >>> (1 - iou.mean()).backward()
    """
    if not torch.jit.is_scripting():
        if has_dtensor(input, target, weight):
            return on_dtensors(segmentation_sums, input, target, weight, ignore_index)
    intersection, predicted, labelled, cross_entropy = _segmentation_sums(
        input, target, weight, ignore_index
    )
    return SegmentationSums(intersection, predicted, labelled, cross_entropy)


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
    """The triplet loss: an anchor should be nearer to its positive than to its negative.

        d(x, y) = norm(x - y + eps, p) over the last dimension
        loss    = max(d(anchor, positive) - d(anchor, negative) + margin, 0)

    The inputs have the same number of dimensions, and each pair broadcasts on its own.

    Args:
        anchor: Embeddings, `[..., D]`.
        positive: `[..., D]`, of the anchor's class.
        negative: `[..., D]`, of another class.
        margin: How much farther the negative should be. It is above 0.
        p: The order of the norm. Others than 1 and 2 are several times slower.
        eps: Added to each difference before the norm.
        swap: Whether the negative's distance is the smaller of those to the anchor and the
            positive.
        reduction: "mean", "sum" or "none".
        expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
            when accumulating over `k` batches. Forward then writes the gradients too, and the
            inputs are read once. A wrong value only costs time.

    Returns:
        A scalar, or with reduction "none" one loss for each triplet, `[...]`.

    Example:
        >>> anchor = torch.randn(6, 37, requires_grad=True)
        >>> positive, negative = torch.randn(2, 6, 37)
        >>> loss = lossops.triplet_margin_loss(anchor, positive, negative, margin=0.5)
        >>> loss.backward()
    """
    if not torch.jit.is_scripting():
        if has_dtensor(anchor, positive, negative):
            return on_dtensors(
                triplet_margin_loss,
                anchor,
                positive,
                negative,
                margin,
                p,
                eps,
                swap,
                reduction,
                expected_grad,
            )
    return _triplet_margin_loss(
        anchor,
        positive,
        negative,
        margin,
        p,
        eps,
        swap,
        reduction,
        None if is_dynamo_compiling() else hint(expected_grad),
    )
