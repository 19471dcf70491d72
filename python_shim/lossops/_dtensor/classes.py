"""The softmax losses for logits, or a head, whose classes are sharded.

Each rank takes the softmax of its own classes. A class's true probability is that times its shard's
share of the row, so the ranks exchange only a few numbers a row. The operators for a shard are in
Note [Shards of the classes].
"""

import torch
from torch import Tensor

from lossops import functional
from lossops._arguments import as_tensor
from lossops._dtensor.axes import CLASSES
from lossops._dtensor.sharding import Call, Sharding
from lossops._library import ops

#: The callers' ignore_index may be a valid label of a shard, so this takes its place.
_IGNORED = -(2**62)
#: A label's shard that lies less far than this below the largest logit is the base of the total.
_MAX_BASE_GAP = 20


def _options(call: Call, *names: str) -> Call:
    return {name: call[name] for name in names if name in call}


def _head_of(call: Call) -> Call:
    return _options(
        call, "input", "linear_weight", "linear_bias", "logit_scale", "softcap", "chunk_size"
    )


class _Softmax:
    """Attributes that start with `own` differ between the ranks. The others do not."""

    def __init__(self, operator: str, call: Call, sharding: Sharding) -> None:
        self.ranks = sharding.class_ranks
        self.own_classes = sharding.own_classes()
        logits = call["input"]
        if operator in ("cross_entropy", "poly_loss"):
            logits = logits.movedim(min(1, logits.dim() - 1), -1)
        labels = call["target"]
        if labels.is_floating_point():
            labels = labels.new_zeros(logits.shape[:-1])
        self._place(labels.long().view(logits.shape[:-1]), call["ignore_index"], sharding)

        options = _options(call, "temperature", "softcap")
        options |= {"target": self.own_labels, "ignore_index": _IGNORED}
        if "linear_weight" in call:
            results = ops._linear_log_probs_of_shard(**_head_of(call) | options)
        else:
            results = ops._log_probs_of_shard(logits, **options)
        own_log_prob, self.own_entropy, own_logsumexp, self.own_is_top1, own_max = results

        # A shard whose classes are all masked has no softmax.
        self.own_is_empty = own_logsumexp.isneginf() | (self.own_labels == _IGNORED)
        self.own_max = own_max.masked_fill(self.own_is_empty, -torch.inf)
        self.max = self.ranks.all_reduce(self.own_max, "max").nan_to_num(neginf=0)
        #: This is the shard's logsumexp less the row's largest logit, or 0 if the shard is empty.
        self.own_shift = (own_max - self.max + own_logsumexp).masked_fill(self.own_is_empty, 0)
        self.own_total = self.own_shift.exp().masked_fill(self.own_is_empty, 0)
        self._join(own_log_prob)

    def _place(self, labels: Tensor, ignore_index: int, sharding: Sharding) -> None:
        """Any class stands in for another shard's label. A bad one is left for the operator."""
        self.ignored = labels == ignore_index
        own = self.own_classes
        self.owns_label = (labels >= own.start) & (labels < own.stop) & ~self.ignored
        is_valid = (labels >= 0) & (labels < sharding.sizes[CLASSES])
        own_labels = torch.where(is_valid, (labels - own.start) * self.owns_label, labels)
        self.own_labels = own_labels.masked_fill(self.ignored | (len(own) == 0), _IGNORED)

    def _join(self, own_log_prob: Tensor) -> None:
        """The label's shard is kept apart from the rest, so that a confident row keeps its loss."""
        of_label = [
            own_log_prob.masked_fill(self.own_is_empty, 0),
            self.own_shift.masked_fill(self.own_is_empty, -torch.inf),
        ]
        parts = [x.where(self.owns_label, 0) for x in of_label]
        parts.append(self.own_total.masked_fill(self.owns_label, 0))
        log_prob, shift, rest = self.ranks.sum(torch.stack(parts))
        is_base = shift > -_MAX_BASE_GAP
        base, below = shift.where(is_base, 0), shift.masked_fill(is_base, 0)
        from_base = (rest * (-base).exp() + below.expm1()).log1p()
        #: This is the row's logsumexp less its largest logit.
        self.log_total = base + from_base
        self.log_prob = log_prob + (below - from_base)

    def weighted_sum(self, own_values: Tensor) -> Tensor:
        """Weighs each shard's value by its share of the probability."""
        own_part = self.own_total * own_values.masked_fill(self.own_is_empty, 0)
        return self.ranks.sum(own_part) * (-self.log_total).exp()

    def log_probs(self) -> tuple[Tensor, ...]:
        entropy = self.weighted_sum(self.own_entropy - self.own_shift) + self.log_total
        own_is_top1 = self.owns_label & self.own_is_top1 & (self.own_max >= self.max)
        is_top1 = (self.ranks.sum(own_is_top1.int()) > 0) & self.log_prob.isfinite()
        return self.log_prob, entropy, self.max + self.log_total, is_top1


def _spread_losses(call: Call, softmax: _Softmax, classes: int) -> Tensor:
    """Returns the loss of the targets that may be in every class: probabilities, and smoothing."""
    own_classes, smoothing = len(softmax.own_classes), call["label_smoothing"]
    target, weight = call["target"], call["weight"]
    if weight is None:
        weight = softmax.max.new_ones(own_classes)
    options = {"weight": weight, "reduction": "none", "ignore_index": _IGNORED}
    if target.is_floating_point():
        scale = 1.0
        target = target.to(softmax.max.dtype) * (1 - smoothing) + smoothing / classes
        own_mass = (target.movedim(min(1, target.dim() - 1), -1) * weight).sum(-1)
        options["target"] = target
    else:
        scale = smoothing * own_classes / classes
        own_mass = weight.sum(dtype=softmax.max.dtype) * (smoothing / classes)
        options |= {"target": softmax.own_labels, "label_smoothing": 1.0}
    own_mass = own_mass.to(softmax.max.dtype)

    def own_losses(epsilon: float) -> Tensor:
        if "linear_weight" in call:
            return scale * functional.linear_cross_entropy(
                **_head_of(call), **options, epsilon=epsilon
            )
        return scale * functional.poly_loss(call["input"], **options, epsilon=epsilon)

    own_nll, mass = own_losses(0.0), softmax.ranks.sum(own_mass)
    losses = softmax.ranks.sum(own_nll - own_mass * softmax.own_shift) + mass * softmax.log_total
    if epsilon := call.get("epsilon"):
        own_pt = own_mass - (own_losses(1.0) - own_nll)
        losses = losses + epsilon * (mass - softmax.weighted_sum(own_pt))
    return losses


def _label_weights(call: Call, softmax: _Softmax) -> Tensor:
    if call["weight"] is None or call["target"].is_floating_point():
        return (~softmax.ignored).to(softmax.max.dtype)
    # The weight that is appended serves the labels of other shards.
    weights = torch.nn.functional.pad(call["weight"], (0, 1)).to(softmax.max.dtype)
    return softmax.ranks.sum(weights[softmax.own_labels.where(softmax.owns_label, -1)])


def run(operator: str, call: Call, sharding: Sharding) -> tuple[Tensor, ...]:
    softmax = _Softmax(operator, call, sharding)
    if "reduction" not in call:
        return tuple(x.masked_fill(softmax.ignored, 0) for x in softmax.log_probs())

    weights = _label_weights(call, softmax)
    has_labels = not call["target"].is_floating_point()
    shares = weights * (1 - call["label_smoothing"]) * has_labels
    log_prob = softmax.log_prob.masked_fill((shares == 0) & softmax.log_prob.isneginf(), 0)
    losses = shares * (-log_prob - call.get("epsilon", 0) * log_prob.expm1())
    if call["label_smoothing"] or not has_labels:
        losses = losses + _spread_losses(call, softmax, sharding.sizes[CLASSES])
    if z_loss := call.get("z_loss"):
        losses = losses + z_loss * (softmax.max + softmax.log_total).square()
    losses = losses.masked_fill(softmax.ignored, 0)
    if call["reduction"] == "none":
        return (losses,)

    total, divisor = sharding.batch_ranks.sum(torch.stack([losses.sum(), weights.sum()]))
    if (normalizer := as_tensor(call["normalizer"], [total])) is not None:
        divisor = normalizer.detach().to(total.dtype).sum()
        divisor = divisor.masked_fill(divisor == 0, 1)
    return (total / divisor if call["reduction"] == "mean" else total,)
