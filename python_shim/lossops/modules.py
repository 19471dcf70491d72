# Written by scripts/generate_wrappers.py from the schemas in ops/. Edit those, not this file.
"""The losses as scriptable modules, which hold the options of the functions.

A tensor that a module holds is a buffer, so it moves with the module and is in its state dict.
"""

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


class BatchTripletLoss(_Loss):
    """The triplet loss over triplets that are mined from the labels of a batch.

    Each row is an anchor. Its positives are the other rows with its label, and its negatives are
    the rest. A triplet costs

        max(d(anchor, positive) - d(anchor, negative) + margin, 0)

    docs/embeddings.md has the rules for ties, memory banks and several ranks.

    This is `batch_triplet_loss` as a module.

    Args:
        margin: How much farther the negative should be. It is any finite number.
        mining: "hard" takes each anchor's farthest positive and nearest negative. "semihard" takes,
            for each positive, the nearest negative beyond it, or else the farthest. "all" takes
            every triplet, and without `soft` averages over those that cost more than 0.
        distance: "euclidean", "squared" or "cosine", which is `1 - cos(x, y)`.
        soft: Whether a softplus takes the place of `max(x, 0)`.

    Args of forward:
        embeddings: `[N, D]`.
        labels: `[N]`. They are only compared, so any integer will do and none is ignored.
        ref_embeddings: `[M, D]`. If it is given, positives and negatives come from there alone.
        ref_labels: `[M]`, the labels of `ref_embeddings`.
        ref_offset: Anchor `i` is row `ref_offset + i` of the references, and so not its own
            positive. With -1 the anchors are not among them.

    Returns:
        The mean cost of the triplets, a scalar. It is 0 if there is none.

    Example:
        >>> embeddings = torch.randn(6, 37, requires_grad=True)
        >>> labels = torch.tensor([0, 0, 1, 1, 2, 2])
        >>> criterion = lossops.BatchTripletLoss(margin=0.2)
        >>> loss = criterion(embeddings, labels)
        >>> loss.backward()
    """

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


class BCEWithLogitsLoss(_HintedLoss):
    """The cross-entropy of independent yes-or-no labels, as `F.binary_cross_entropy_with_logits`.

        loss = weight * (pos_weight * target * softplus(-input) + (1 - target) * softplus(input))

    This is `binary_cross_entropy_with_logits` as a module.

    Args:
        weight: It broadcasts to `input`, and may be bool. An element of weight 0 adds nothing.
        reduction: "mean", "sum" or "none".
        pos_weight: The factor of the positive class. It broadcasts to `input`.
        expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
            when accumulating over `k` batches. Forward then writes the gradients too, and the
            inputs are read once. A wrong value only costs time.

    Args of forward:
        input: Logits, of any shape.
        target: Of the input's shape, in [0, 1]. It has any real type, or bool.

    Returns:
        A scalar, or with reduction "none" a tensor of the input's shape.

    Example:
        >>> logits, present = torch.randn(6, 37, requires_grad=True), torch.rand(6, 37) < 0.2
        >>> criterion = lossops.BCEWithLogitsLoss()
        >>> loss = criterion(logits, present)
        >>> loss.backward()
    """

    weight: Tensor | None
    pos_weight: Tensor | None

    def __init__(
        self,
        weight: Tensor | None = None,
        reduction: str = "mean",
        pos_weight: Tensor | None = None,
        expected_grad: float | None = None,
    ) -> None:
        super().__init__(expected_grad)
        self.register_buffer("weight", weight)
        self.reduction = reduction
        self.register_buffer("pos_weight", pos_weight)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(
            input, target, self.weight, self.reduction, self.pos_weight, self.expected_grad
        )


class CenterNetBoxLoss(_Loss):
    """CenterNet's three terms straight from boxes, with no target heatmap stored.

    With `heatmap, index, size, offset` from `centernet_targets`, and `n = max(1, slots in use)`:

        focal = gaussian_focal_loss(logits, heatmap, from_logits=True, normalizer=n)
        wh    = indexed_l1_loss(pred_wh, index, size, normalizer=n)
        reg   = indexed_l1_loss(pred_reg, index, offset, normalizer=n)

    This is `centernet_box_loss` as a module.

    Args:
        min_overlap: The overlap with the true box that sets a Gaussian's radius, in (0, 1].
        min_radius: The smallest radius of a Gaussian, in cells.
        radius_rule: "original" for the radius of CenterNet's own code, or "exact" for the smaller
            one that keeps `min_overlap`.
        stride: The pixels to a cell of the heatmap. Sizes and offsets stay in cells.

    Args of forward:
        logits: The predicted heatmap before its sigmoid, `[B, C, H, W]`.
        pred_wh: The predicted sizes in cells, `[B, 2, H, W]`.
        pred_reg: The predicted offsets in cells, `[B, 2, H, W]`.
        boxes: `[B, K, 4]`: `x1, y1, x2, y2` in pixels. A box that has no area, is inverted, is not
            finite or has its centre off the map is an empty slot.
        labels: `[B, K]`: each box's class, or -1 in an empty slot.
        normalizer: Replaces the divisor of the mean, such as by a count over several batches or
            ranks. It has one element, gets no gradient, and counts as 1 if it is 0. It may be a
            plain number.

    Returns:
        The unweighted scalars `focal`, `wh` and `reg`.

    Example:
        >>> logits = torch.randn(1, 3, 9, 11, requires_grad=True)
        >>> wh, reg = torch.rand(2, 1, 2, 9, 11)
        >>> boxes = torch.tensor([[[4.0, 2.0, 30.0, 28.0], [20.0, 10.0, 40.0, 19.0]]])
        >>> labels = torch.tensor([[2, 0]])
        >>> criterion = lossops.CenterNetBoxLoss(stride=4)
        >>> terms = criterion(logits, wh, reg, boxes, labels)
        >>> (terms[0] + 0.1 * terms[1] + terms[2]).backward()
    """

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


class CenterNetLoss(_HintedLoss):
    """CenterNet's loss (Zhou et al., 2019) on dense targets: a focal term and two L1 terms.

    With `p = clamp(pred_hm, 1e-6, 1 - 1e-6)` and `t = gt_hm`:

        focal = -sum(t == 1 ? (1 - p)^2 * log(p) : (1 - t)^4 * p^2 * log(1 - p))
        wh    = sum(abs(pred_wh - gt_wh)) over the cells where mask == 1, and reg likewise
        loss  = (focal + wh_weight * wh + reg_weight * reg) / max(1, count(t == 1))

    This is `centernet_loss` as a module.

    Args:
        wh_weight: The factor of the size term.
        reg_weight: The factor of the offset term.
        from_logits: Whether `p = sigmoid(pred_hm)`, with no clamp, so that a confidently wrong cell
            keeps its gradient.
        expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
            when accumulating over `k` batches. Forward then writes the gradients too, and the
            inputs are read once. A wrong value only costs time.

    Args of forward:
        pred_hm: The predicted heatmap, `[B, C, H, W]`.
        gt_hm: The target heatmap, `[B, C, H, W]`, which is 1 at each object.
        pred_wh: The predicted sizes, `[B, any, H, W]`.
        gt_wh: The target sizes, of the shape of `pred_wh`.
        pred_reg: The predicted offsets, `[B, any, H, W]`.
        gt_reg: The target offsets, of the shape of `pred_reg`.
        mask: `[B, 1, H, W]` or `[B, H, W]`: 1 or true where sizes and offsets count.

    Returns:
        A scalar.

    Example:
        >>> hm = torch.randn(2, 3, 5, 7, requires_grad=True)
        >>> wh, gt_wh, reg, gt_reg = torch.rand(4, 2, 2, 5, 7)
        >>> mask = torch.rand(2, 1, 5, 7) < 0.1
        >>> gt_hm = torch.rand(2, 3, 5, 7).masked_fill(mask, 1)
        >>> criterion = lossops.CenterNetLoss(from_logits=True)
        >>> loss = criterion(hm, gt_hm, wh, gt_wh, reg, gt_reg, mask)
        >>> loss.backward()
    """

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
    """The hinge embedding loss of the Euclidean distance between two rows, in one pass.

        d    = norm(input1 - input2 + eps, 2) over the last dimension
        loss = (target != 1 ? max(margin - d, 0) : 0) + (target != -1 ? d : 0)

    This is `contrastive_loss` as a module.

    Args:
        margin: The distance from which a dissimilar pair costs nothing.
        eps: Added to each difference before the norm.
        squared: Whether each of the two terms is half its square (Hadsell et al., 2006).
        reduction: "mean", "sum" or "none".
        expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
            when accumulating over `k` batches. Forward then writes the gradients too, and the
            inputs are read once. A wrong value only costs time.

    Args of forward:
        input1: Embeddings, `[..., D]`.
        input2: `[..., D]`. It has as many dimensions as `input1`, and the two broadcast.
        target: `[...]`, exactly the shape of `d`: 1 or true for a similar pair, and -1 or false for
            a dissimilar one.

    Returns:
        A scalar, or with reduction "none" one loss for each pair, `[...]`.

    Example:
        >>> left = torch.randn(6, 37, requires_grad=True)
        >>> right, similar = torch.randn(6, 37), torch.arange(6) < 3
        >>> criterion = lossops.ContrastiveLoss(margin=10.0)
        >>> loss = criterion(left, right, similar)
        >>> loss.backward()
    """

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


class CrossEntropyLoss(_HintedLoss):
    """The cross-entropy of logits and their labels or probabilities, as `F.cross_entropy`.

    With `p = softmax(input)` over the classes, and `q` the target distribution after smoothing:

        loss = -sum over c of weight[c] * q[c] * log(p[c])

    The mean divides by the sum of `weight[label]` over the labels that count, or for probabilities
    by the number of positions.

    This is `cross_entropy` as a module.

    Args:
        weight: The weight of each class, `[C]`, or 1 if it is left out.
        ignore_index: A label that does not count. It must be negative with probabilities.
        reduction: "mean", "sum" or "none".
        label_smoothing: The share of the target that is spread evenly over the classes, in [0, 1].
        expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
            when accumulating over `k` batches. Forward then writes the gradients too, and the
            inputs are read once. A wrong value only costs time.

    Args of forward:
        input: Logits: `[C]`, `[N, C]` or `[N, C, d1, ...]`.
        target: Labels, of the input's shape without `C`, or probabilities, of the input's shape.
        normalizer: Replaces the divisor of the mean, such as by a count over several batches or
            ranks. It has one element, gets no gradient, and counts as 1 if it is 0. It may be a
            plain number.

    Returns:
        A scalar, or with reduction "none" a tensor of the input's shape without `C`.

    Example:
        >>> logits = torch.randn(6, 37, requires_grad=True)
        >>> labels = torch.randint(37, (6,))
        >>> criterion = lossops.CrossEntropyLoss(label_smoothing=0.1)
        >>> loss = criterion(logits, labels)
        >>> loss.backward()
    """

    weight: Tensor | None

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        expected_grad: float | None = None,
    ) -> None:
        super().__init__(expected_grad)
        self.register_buffer("weight", weight)
        self.ignore_index = ignore_index
        self.reduction = reduction
        self.label_smoothing = float(label_smoothing)

    def forward(self, input: Tensor, target: Tensor, normalizer: TensorOrNumber = None) -> Tensor:
        return functional.cross_entropy(
            input,
            target,
            self.weight,
            self.ignore_index,
            self.reduction,
            self.label_smoothing,
            normalizer,
            self.expected_grad,
        )


class DiceCrossEntropyLoss(_Loss):
    """The soft Dice or Tversky loss and the cross-entropy, in one read of the logits.

    With `I`, `P` and `L` the intersection, predicted and labelled sums of `segmentation_sums`:

        dice = 1 - mean((I + smooth / 2) / (I + alpha * (P - I) + beta * (L - I) + smooth / 2))

    The mean is over images and classes. With the default `alpha` and `beta` the quotient is
    `(2 * I + smooth) / (P + L + smooth)`.

    This is `dice_cross_entropy` as a module.

    Args:
        weight: The weight of each class in the cross-entropy alone, `[C]`. It gets no gradient.
        ignore_index: A label whose positions add to nothing.
        include_background: Whether class 0 is in the mean of `dice`.
        batch: Whether the sums are first added over the images.
        smooth: At least 0. It gives a class that is absent, and not predicted, a loss of 0.
        alpha: The weight of false positives, at least 0.
        beta: The weight of false negatives, at least 0.
        dice_weight: The factor of `dice`.
        cross_entropy_weight: The factor of `cross_entropy`.

    Args of forward:
        input: Logits, `[B, C, d1, ...]`, with at least 2 classes.
        target: Labels, `[B, d1, ...]` or `[B, 1, d1, ...]`, as integers or whole floating numbers.

    Returns:
        The scalar `dice_weight * dice + cross_entropy_weight * cross_entropy`.

    Example:
        >>> logits = torch.randn(2, 3, 5, 7, requires_grad=True)
        >>> labels = torch.randint(3, (2, 5, 7))
        >>> criterion = lossops.DiceCrossEntropyLoss(include_background=False)
        >>> criterion(logits, labels).backward()
    """

    weight: Tensor | None

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        include_background: bool = True,
        batch: bool = False,
        smooth: float = 1e-5,
        alpha: float = 0.5,
        beta: float = 0.5,
        dice_weight: float = 1.0,
        cross_entropy_weight: float = 1.0,
    ) -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.ignore_index = ignore_index
        self.include_background = bool(include_background)
        self.batch = bool(batch)
        self.smooth = float(smooth)
        self.alpha = float(alpha)
        self.beta = float(beta)
        self.dice_weight = float(dice_weight)
        self.cross_entropy_weight = float(cross_entropy_weight)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        terms = functional.dice_cross_entropy(
            input,
            target,
            self.weight,
            self.ignore_index,
            self.include_background,
            self.batch,
            self.smooth,
            self.alpha,
            self.beta,
        )
        return self.dice_weight * terms.dice + self.cross_entropy_weight * terms.cross_entropy


class DistillationLoss(_HintedLoss):
    """The divergence of a student's softmax from a teacher's, with neither of them stored.

    With `p = softmax(input / temperature)`, `q` the teacher's, and `m = beta * q + (1 - beta) * p`:

        beta = 0:  KL(q || p)
        beta = 1:  KL(p || q)
        between:   beta * KL(q || m) + (1 - beta) * KL(p || m)

    There is no factor of `temperature^2`. The mean divides by the rows that count, or by 1.

    This is `distillation_loss` as a module.

    Args:
        temperature: Both sets of logits are divided by this. It is above 0.
        beta: Chooses the divergence, in [0, 1].
        reduction: "mean", "sum" or "none".
        expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
            when accumulating over `k` batches. Forward then writes the gradients too, and the
            inputs are read once. A wrong value only costs time.

    Args of forward:
        input: The student's logits, `[..., V]`.
        teacher: The teacher's logits, of the same shape. They get no gradient.
        mask: `[...]`, of any real type, or bool. A row where it is 0 does not count.
        normalizer: Replaces the divisor of the mean, such as by a count over several batches or
            ranks. It has one element, gets no gradient, and counts as 1 if it is 0. It may be a
            plain number.

    Returns:
        A scalar, or with reduction "none" a tensor of shape `[...]`.

    Example:
        >>> student = torch.randn(2, 3, 37, requires_grad=True)
        >>> teacher = torch.randn(2, 3, 37)
        >>> criterion = lossops.DistillationLoss(temperature=2.0, beta=0.5)
        >>> loss = criterion(student, teacher)
        >>> loss.backward()
    """

    def __init__(
        self,
        temperature: float = 1.0,
        beta: float = 0.0,
        reduction: str = "mean",
        expected_grad: float | None = None,
    ) -> None:
        super().__init__(expected_grad)
        self.temperature = float(temperature)
        self.beta = float(beta)
        self.reduction = reduction

    def forward(
        self,
        input: Tensor,
        teacher: Tensor,
        mask: Tensor | None = None,
        normalizer: TensorOrNumber = None,
    ) -> Tensor:
        return functional.distillation_loss(
            input,
            teacher,
            self.temperature,
            self.beta,
            mask,
            normalizer,
            self.reduction,
            self.expected_grad,
        )


class GaussianFocalLoss(_HintedLoss):
    """The focal loss against a heatmap of Gaussians, whose cells that equal 1 are the objects.

    With `p = clamp(input, eps, 1 - eps)` and `t = target`:

        loss = -(t == 1 ? (1 - p)^alpha * log(p) : abs(1 - t)^beta * p^alpha * log(1 - p))

    The mean divides by `max(1, count(t == 1))`.

    This is `gaussian_focal_loss` as a module.

    Args:
        alpha: The exponent that turns easy cells down, at least 0. Others than 2 are slower.
        beta: The exponent that spares cells near an object, at least 0. Others than 4 are slower.
        from_logits: Whether `p = sigmoid(input)`, with no clamp.
        eps: The distance that probabilities keep from 0 and 1, in [0, 0.5].
        reduction: "mean", "sum" or "none".
        expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
            when accumulating over `k` batches. Forward then writes the gradients too, and the
            inputs are read once. A wrong value only costs time.

    Args of forward:
        input: Probabilities or logits, of any shape.
        target: A floating heatmap of the input's shape.
        normalizer: Replaces the divisor of the mean, such as by a count over several batches or
            ranks. It has one element, gets no gradient, and counts as 1 if it is 0. It may be a
            plain number.

    Returns:
        A scalar, or with reduction "none" a tensor of the input's shape.

    Example:
        >>> logits = torch.randn(2, 3, 5, 7, requires_grad=True)
        >>> heatmap = (1.1 * torch.rand(2, 3, 5, 7)).clamp(max=1)
        >>> criterion = lossops.GaussianFocalLoss(from_logits=True)
        >>> loss = criterion(logits, heatmap)
        >>> loss.backward()
    """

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


class HingeEmbeddingLoss(_HintedLoss):
    """A loss on distances: similar pairs should be close, and others a margin apart.

        loss = (target != 1 ? max(margin - input, 0) : 0) + (target != -1 ? input : 0)

    This is `hinge_embedding_loss` as a module.

    Args:
        margin: The distance from which a dissimilar pair costs nothing.
        reduction: "mean", "sum" or "none".
        expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
            when accumulating over `k` batches. Forward then writes the gradients too, and the
            inputs are read once. A wrong value only costs time.

    Args of forward:
        input: Distances, of any shape.
        target: 1 for a similar pair and -1 for a dissimilar one. It broadcasts with `input`.

    Returns:
        A scalar, or with reduction "none" a tensor of the broadcast shape.

    Example:
        >>> distances = torch.rand(37, requires_grad=True)
        >>> signs = torch.randn(37).sign()
        >>> criterion = lossops.HingeEmbeddingLoss(margin=0.5)
        >>> loss = criterion(distances, signs)
        >>> loss.backward()
    """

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


class IndexedL1Loss(_Loss):
    """The L1 loss of a regression map, read only at the cells that hold objects.

    With `index[b, k] = y * W + x`:

        loss[b, k, c] = weight[b, k, c] * abs(input[b, c, y, x] - target[b, k, c])

    The mean divides by `max(1, count(index >= 0))`.

    This is `indexed_l1_loss` as a module.

    Args:
        reduction: "mean", "sum" or "none".

    Args of forward:
        input: The regression map, `[B, C, H, W]`.
        index: `[B, K]`: each object's cell, or -1 in an empty slot. Slots may share a cell.
        target: `[B, K, C]`.
        weight: `[B, K]`, or three dimensions that broadcast to `[B, K, C]`. It may be bool. An
            element of weight 0 adds nothing, but its slot stays in the divisor.
        normalizer: Replaces the divisor of the mean, such as by a count over several batches or
            ranks. It has one element, gets no gradient, and counts as 1 if it is 0. It may be a
            plain number.

    Returns:
        A scalar, or with reduction "none" `[B, K, C]`.

    Example:
        >>> pred_wh = torch.randn(2, 2, 5, 7, requires_grad=True)
        >>> index, wh = torch.tensor([[3, 20, -1], [8, 8, 34]]), torch.rand(2, 3, 2)
        >>> criterion = lossops.IndexedL1Loss()
        >>> loss = criterion(pred_wh, index, wh)
        >>> loss.backward()
    """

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


class InfoNCELoss(_Loss):
    """The loss of CLIP and of sentence embeddings: each query must pick out its own key.

        z    = normalize(query) @ normalize(keys).T / temperature
        loss = cross_entropy(z, arange(N))

    The similarities are made a chunk of queries at a time, so memory does not grow with `N * M`.

    This is `info_nce_loss` as a module.

    Args:
        temperature: The similarities are divided by this. It is above 0.
        symmetric: Whether row `i`'s loss is the mean of that of query `i` and that of key `i`
            against the `N` queries.
        normalize: Whether to use unit vectors, which are rounded to the query's type. A zero vector
            stays 0.
        reduction: "mean", "sum" or "none".
        chunk_size: The most rows whose logits exist at a time. By default memory is bounded.

    Args of forward:
        query: `[N, D]`.
        keys: `[M, D]` with `M >= N`, of the query's type. Key `i` is the positive of query `i`, and
            all others are its negatives. Beside a half query they may be float32.
        scale: One element that replaces `1 / temperature`, and gets a gradient. For CLIP it is
            `logit_scale.exp()`.
        key_ids: Integers, `[M]`. Query `i` and key `j != i` do not meet if `key_ids[j] ==
            key_ids[i]`.

    Returns:
        A scalar, or with reduction "none" a tensor of shape `[N]`.

    Example:
        >>> query = torch.randn(6, 8, requires_grad=True)
        >>> keys, ids = torch.randn(9, 8), torch.randint(7, (9,))
        >>> criterion = lossops.InfoNCELoss(symmetric=True)
        >>> loss = criterion(query, keys, key_ids=ids)
        >>> loss.backward()
    """

    def __init__(
        self,
        temperature: float = 0.05,
        symmetric: bool = False,
        normalize: bool = True,
        reduction: str = "mean",
        chunk_size: int | None = None,
    ) -> None:
        super().__init__()
        self.temperature = float(temperature)
        self.symmetric = bool(symmetric)
        self.normalize = bool(normalize)
        self.reduction = reduction
        self.chunk_size = chunk_size

    def forward(
        self,
        query: Tensor,
        keys: Tensor,
        scale: Tensor | None = None,
        key_ids: Tensor | None = None,
    ) -> Tensor:
        return functional.info_nce_loss(
            query,
            keys,
            self.temperature,
            scale,
            self.symmetric,
            self.normalize,
            key_ids,
            self.reduction,
            self.chunk_size,
        )


class LinearCrossEntropyLoss(_Loss):
    """A linear head and its cross-entropy, by chunks of logits in float32.

        z    = logit_scale * (input @ linear_weight.T + linear_bias)
        z    = softcap * tanh(z / softcap), if softcap is given
        loss = poly_loss(z, target, epsilon, weight, ...) + z_loss * logsumexp(z)^2

    The mean divides by the sum of `weight[label]` over the labels that count.

    This is `linear_cross_entropy` as a module.

    Args:
        weight: The weight of each class, `[V]`, or 1 if it is left out. It gets no gradient.
        reduction: "mean", "sum" or "none".
        ignore_index: A label that does not count.
        label_smoothing: The share of the target that is spread evenly over the classes, in [0, 1].
        epsilon: The factor of the Poly-1 term. With 0 the loss is cross-entropy.
        z_loss: The factor of the squared logsumexp of each row that counts, at least 0.
        logit_scale: The factor of the logits, before any soft cap. It is above 0.
        softcap: The bound of the logits' magnitude, above 0.
        chunk_size: The most rows whose logits exist at a time. By default memory is bounded.

    Args of forward:
        input: Hidden states, `[..., H]`.
        linear_weight: The head's weight, `[V, H]`, of the input's type. Beside a half input it may
            be float32, as under autocast, and then its gradient is never rounded to half.
        target: Labels, `[...]`. Nothing is shifted.
        linear_bias: The head's bias, `[V]`. A class whose bias is -inf is masked.
        normalizer: Replaces the divisor of the mean, such as by a count over several batches or
            ranks. It has one element, gets no gradient, and counts as 1 if it is 0. It may be a
            plain number.

    Returns:
        A scalar, or with reduction "none" a tensor of the target's shape.

    Example:
        >>> hidden = torch.randn(2, 3, 8, requires_grad=True)
        >>> head, labels = torch.randn(37, 8), torch.randint(37, (2, 3))
        >>> criterion = lossops.LinearCrossEntropyLoss(z_loss=0.0001)
        >>> loss = criterion(hidden, head, labels)
        >>> loss.backward()
    """

    weight: Tensor | None

    def __init__(
        self,
        weight: Tensor | None = None,
        reduction: str = "mean",
        ignore_index: int = -100,
        label_smoothing: float = 0.0,
        epsilon: float = 0.0,
        z_loss: float = 0.0,
        logit_scale: float = 1.0,
        softcap: float | None = None,
        chunk_size: int | None = None,
    ) -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.reduction = reduction
        self.ignore_index = ignore_index
        self.label_smoothing = float(label_smoothing)
        self.epsilon = float(epsilon)
        self.z_loss = float(z_loss)
        self.logit_scale = float(logit_scale)
        self.softcap = None if softcap is None else float(softcap)
        self.chunk_size = chunk_size

    def forward(
        self,
        input: Tensor,
        linear_weight: Tensor,
        target: Tensor,
        linear_bias: Tensor | None = None,
        normalizer: TensorOrNumber = None,
    ) -> Tensor:
        return functional.linear_cross_entropy(
            input,
            linear_weight,
            target,
            linear_bias,
            self.weight,
            self.reduction,
            self.ignore_index,
            self.label_smoothing,
            self.epsilon,
            self.z_loss,
            self.logit_scale,
            self.softcap,
            normalizer,
            self.chunk_size,
        )


class LogisticRankingLoss(_HintedLoss):
    """The pairwise logistic loss of RankNet, BPR and reward models.

        loss = softplus(-target * (input1 - input2) + margin)

    All four tensors broadcast, and the result is stored only if the reduction is "none".

    This is `logistic_ranking_loss` as a module.

    Args:
        reduction: "mean", "sum" or "none".
        expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
            when accumulating over `k` batches. Forward then writes the gradients too, and the
            inputs are read once. A wrong value only costs time.

    Args of forward:
        input1: Scores, of any shape.
        input2: The scores to compare them with.
        target: 1 or true where `input1` should rank higher, and -1 or false where `input2` should.
            It is 1 if it is left out.
        margin: The lead that is asked of each pair, and 0 if it is left out. It may be a plain
            number.

    Returns:
        A scalar, or with reduction "none" a tensor of the broadcast shape.

    Example:
        >>> chosen = torch.randn(37, requires_grad=True)
        >>> rejected = torch.randn(37)
        >>> criterion = lossops.LogisticRankingLoss()
        >>> loss = criterion(chosen, rejected, margin=0.5)
        >>> loss.backward()
    """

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


class MarginRankingLoss(_HintedLoss):
    """A hinge on the difference of two scores, one of which should rank higher.

        loss = max(-target * (input1 - input2) + margin, 0)

    The three tensors have the same number of dimensions, and broadcast. All pairs of `[N, 1]` and
    `[1, M]` take O(N + M) memory, unless the reduction is "none".

    This is `margin_ranking_loss` as a module.

    Args:
        margin: The lead from which a pair costs nothing.
        reduction: "mean", "sum" or "none".
        expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
            when accumulating over `k` batches. Forward then writes the gradients too, and the
            inputs are read once. A wrong value only costs time.

    Args of forward:
        input1: Scores, of any shape.
        input2: The scores to compare them with.
        target: 1 where `input1` should rank higher, and -1 where `input2` should.

    Returns:
        A scalar, or with reduction "none" a tensor of the broadcast shape.

    Example:
        >>> first = torch.randn(37, requires_grad=True)
        >>> second, signs = torch.randn(37), torch.randn(37).sign()
        >>> criterion = lossops.MarginRankingLoss(margin=0.1)
        >>> loss = criterion(first, second, signs)
        >>> loss.backward()
    """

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


class PolyFocalLoss(_HintedLoss):
    """The sigmoid focal loss (Lin et al., 2017) with a Poly-1 term.

    With `p = sigmoid(input)`, `t = target` and `BCE` the binary cross-entropy:

        p_t     = t * p + (1 - t) * (1 - p)
        alpha_t = t * alpha + (1 - t) * (1 - alpha)
        loss    = weight * alpha_t * ((1 - p_t)^gamma * BCE + epsilon * (1 - p_t)^(gamma + 1))

    The mean divides by the number of elements, whatever their weights.

    This is `poly_focal_loss` as a module.

    Args:
        epsilon: The factor of the Poly-1 term. With 0 the loss is the plain focal loss.
        alpha: The weight of the positive class. A negative one makes `alpha_t` 1.
        gamma: The exponent that turns easy elements down. Others than 2 are slower.
        reduction: "mean", "sum" or "none".
        expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
            when accumulating over `k` batches. Forward then writes the gradients too, and the
            inputs are read once. A wrong value only costs time.

    Args of forward:
        input: Logits, of any shape.
        target: Of the input's shape, in [0, 1]. It has any real type, or bool.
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
        >>> criterion = lossops.PolyFocalLoss()
        >>> loss = criterion(logits, present, normalizer=present.sum())
        >>> loss.backward()
    """

    def __init__(
        self,
        epsilon: float = 1.0,
        alpha: float = 0.25,
        gamma: float = 2.0,
        reduction: str = "mean",
        expected_grad: float | None = None,
    ) -> None:
        super().__init__(expected_grad)
        check_epsilon("lossops.PolyFocalLoss", epsilon)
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


class PolyLoss(_HintedLoss):
    """Poly-1 (Leng et al., 2022): cross-entropy plus `epsilon * (1 - p_target)`.

    With `p = softmax(input)` over the classes, and `q` the target distribution after smoothing:

        loss = sum over c of weight[c] * q[c] * (-log(p[c]) + epsilon * (1 - p[c]))

    The mean divides by the sum of `weight[label]` over the labels that count, or for probabilities
    by the number of positions.

    This is `poly_loss` as a module.

    Args:
        epsilon: The factor of the Poly-1 term. With 0 the loss is cross-entropy.
        weight: The weight of each class, `[C]`, or 1 if it is left out.
        ignore_index: A label that does not count. It must be negative with probabilities.
        reduction: "mean", "sum" or "none".
        label_smoothing: The share of the target that is spread evenly over the classes, in [0, 1].
        expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
            when accumulating over `k` batches. Forward then writes the gradients too, and the
            inputs are read once. A wrong value only costs time.

    Args of forward:
        input: Logits: `[C]`, `[N, C]` or `[N, C, d1, ...]`.
        target: Labels, of the input's shape without `C`, or probabilities, of the input's shape.
        normalizer: Replaces the divisor of the mean, such as by a count over several batches or
            ranks. It has one element, gets no gradient, and counts as 1 if it is 0. It may be a
            plain number.

    Returns:
        A scalar, or with reduction "none" a tensor of the input's shape without `C`.

    Example:
        >>> logits = torch.randn(6, 37, requires_grad=True)
        >>> labels = torch.randint(37, (6,))
        >>> criterion = lossops.PolyLoss(epsilon=2.0)
        >>> loss = criterion(logits, labels)
        >>> loss.backward()
    """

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


class TripletMarginLoss(_HintedLoss):
    """The triplet loss: an anchor should be nearer to its positive than to its negative.

        d(x, y) = norm(x - y + eps, p) over the last dimension
        loss    = max(d(anchor, positive) - d(anchor, negative) + margin, 0)

    The inputs have the same number of dimensions, and each pair broadcasts on its own.

    This is `triplet_margin_loss` as a module.

    Args:
        margin: How much farther the negative should be. It is above 0.
        p: The order of the norm. Others than 1 and 2 are several times slower.
        eps: Added to each difference before the norm.
        swap: Whether the negative's distance is the smaller of those to the anchor and the
            positive.
        reduction: "mean", "sum" or "none".
        expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
            when accumulating over `k` batches. Forward then writes the gradients too, and the
            inputs are read once. A wrong value only costs time.

    Args of forward:
        anchor: Embeddings, `[..., D]`.
        positive: `[..., D]`, of the anchor's class.
        negative: `[..., D]`, of another class.

    Returns:
        A scalar, or with reduction "none" one loss for each triplet, `[...]`.

    Example:
        >>> anchor = torch.randn(6, 37, requires_grad=True)
        >>> positive, negative = torch.randn(2, 6, 37)
        >>> criterion = lossops.TripletMarginLoss(margin=0.5)
        >>> loss = criterion(anchor, positive, negative)
        >>> loss.backward()
    """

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
