// Written by scripts/generate_wrappers.py from the schemas in ops/. Edit those, not this file.
//
// The losses as torch::nn modules, which hold the options of the functions in functional.h:
//
//   lossops::PolyLoss criterion(lossops::PolyLossOptions().epsilon(2.0).reduction("sum"));
//   criterion(logits, labels).backward();
//
// FORWARD_HAS_DEFAULT_ARGS lets torch::nn::AnyModule leave out the optional arguments too.
#pragma once

#include <torch/arg.h>
#include <torch/nn/cloneable.h>
#include <torch/nn/modules/common.h>
#include <torch/nn/modules/container/any_value.h>
#include <torch/nn/pimpl.h>

#include <cstdint>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "lossops/functional.h"

namespace lossops {
namespace detail {

template <class Derived, class Options>
class LossModule : public torch::nn::Cloneable<Derived> {
 public:
  explicit LossModule(Options initial_options = {}) : options(std::move(initial_options)) {}

  void reset() override {}

  Options options;
};

// A buffer is a copy of its option, because clone() and to() rewrite a buffer in place.
inline at::Tensor copy_of(const at::Tensor& option) {
  return option.defined() ? option.detach().clone() : at::Tensor();
}

inline std::optional<at::Tensor> if_defined(const at::Tensor& buffer) {
  return buffer.defined() ? std::optional(buffer) : std::nullopt;
}

inline torch::nn::AnyValue no_tensor() { return torch::nn::AnyValue(std::optional<at::Tensor>()); }

}  // namespace detail

struct BatchTripletLossOptions {
  TORCH_ARG(double, margin) = 1.0;
  TORCH_ARG(std::string, mining) = "hard";
  TORCH_ARG(std::string, distance) = "euclidean";
  TORCH_ARG(bool, soft) = false;
};

/// The triplet loss over triplets that are mined from the labels of a batch.
///
/// Each row is an anchor. Its positives are the other rows with its label, and its negatives are
/// the rest. A triplet costs
///
///     max(d(anchor, positive) - d(anchor, negative) + margin, 0)
///
/// docs/embeddings.md has the rules for ties, memory banks and several ranks.
///
/// This is `batch_triplet_loss` as a module.
///
/// Options:
///     margin: How much farther the negative should be. It is any finite number.
///     mining: "hard" takes each anchor's farthest positive and nearest negative. "semihard" takes,
///         for each positive, the nearest negative beyond it, or else the farthest. "all" takes
///         every triplet, and without `soft` averages over those that cost more than 0.
///     distance: "euclidean", "squared" or "cosine", which is `1 - cos(x, y)`.
///     soft: Whether a softplus takes the place of `max(x, 0)`.
///
/// Args of forward:
///     embeddings: `[N, D]`.
///     labels: `[N]`. They are only compared, so any integer will do and none is ignored.
///     ref_embeddings: `[M, D]`. If it is given, positives and negatives come from there alone.
///     ref_labels: `[M]`, the labels of `ref_embeddings`.
///     ref_offset: Anchor `i` is row `ref_offset + i` of the references, and so not its own
///         positive. With -1 the anchors are not among them.
///
/// Returns:
///     The mean cost of the triplets, a scalar. It is 0 if there is none.
///
/// Example:
///     lossops::BatchTripletLoss criterion;
///     auto result = criterion(embeddings, labels);
struct BatchTripletLossImpl : detail::LossModule<BatchTripletLossImpl, BatchTripletLossOptions> {
  using LossModule::LossModule;

  at::Tensor forward(const at::Tensor& embeddings, const at::Tensor& labels,
                     const std::optional<at::Tensor>& ref_embeddings = std::nullopt,
                     const std::optional<at::Tensor>& ref_labels = std::nullopt,
                     int64_t ref_offset = -1) {
    return lossops::batch_triplet_loss(embeddings, labels, options.margin(), options.mining(),
                                       options.distance(), options.soft(), ref_embeddings,
                                       ref_labels, ref_offset);
  }

 protected:
  FORWARD_HAS_DEFAULT_ARGS({2, detail::no_tensor()}, {3, detail::no_tensor()},
                           {4, torch::nn::AnyValue(int64_t{-1})})
};
TORCH_MODULE(BatchTripletLoss);

struct BCEWithLogitsLossOptions {
  TORCH_ARG(at::Tensor, weight);
  TORCH_ARG(std::string, reduction) = "mean";
  TORCH_ARG(at::Tensor, pos_weight);
  TORCH_ARG(std::optional<double>, expected_grad);
};

/// The cross-entropy of independent yes-or-no labels, as `F.binary_cross_entropy_with_logits`.
///
///     loss = weight * (pos_weight * target * softplus(-input) + (1 - target) * softplus(input))
///
/// This is `binary_cross_entropy_with_logits` as a module.
///
/// Options:
///     weight: It broadcasts to `input`, and may be bool. An element of weight 0 adds nothing.
///     reduction: "mean", "sum" or "none".
///     pos_weight: The factor of the positive class. It broadcasts to `input`.
///     expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
///         when accumulating over `k` batches. Forward then writes the gradients too, and the
///         inputs are read once. A wrong value only costs time.
///
/// Args of forward:
///     input: Logits, of any shape.
///     target: Of the input's shape, in [0, 1]. It has any real type, or bool.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of the input's shape.
///
/// Example:
///     lossops::BCEWithLogitsLoss criterion;
///     auto result = criterion(input, target);
struct BCEWithLogitsLossImpl : detail::LossModule<BCEWithLogitsLossImpl, BCEWithLogitsLossOptions> {
  explicit BCEWithLogitsLossImpl(BCEWithLogitsLossOptions initial_options = {})
      : LossModule(std::move(initial_options)) {
    BCEWithLogitsLossImpl::reset();
  }

  void reset() override {
    weight = register_buffer("weight", detail::copy_of(options.weight()));
    pos_weight = register_buffer("pos_weight", detail::copy_of(options.pos_weight()));
  }

  at::Tensor forward(const at::Tensor& input, const at::Tensor& target) {
    return lossops::binary_cross_entropy_with_logits(
        input, target, detail::if_defined(weight), options.reduction(),
        detail::if_defined(pos_weight), options.expected_grad());
  }

  /// This buffer moves with the module. It is undefined if the option is.
  at::Tensor weight;

  /// This buffer moves with the module. It is undefined if the option is.
  at::Tensor pos_weight;
};
TORCH_MODULE(BCEWithLogitsLoss);

struct CenterNetBoxLossOptions {
  TORCH_ARG(double, min_overlap) = 0.7;
  TORCH_ARG(int64_t, min_radius) = 0;
  TORCH_ARG(std::string, radius_rule) = "original";
  TORCH_ARG(double, stride) = 1.0;
};

/// CenterNet's three terms straight from boxes, with no target heatmap stored.
///
/// With `heatmap, index, size, offset` from `centernet_targets`, and `n = max(1, slots in use)`:
///
///     focal = gaussian_focal_loss(logits, heatmap, from_logits=True, normalizer=n)
///     wh    = indexed_l1_loss(pred_wh, index, size, normalizer=n)
///     reg   = indexed_l1_loss(pred_reg, index, offset, normalizer=n)
///
/// This is `centernet_box_loss` as a module.
///
/// Options:
///     min_overlap: The overlap with the true box that sets a Gaussian's radius, in (0, 1].
///     min_radius: The smallest radius of a Gaussian, in cells.
///     radius_rule: "original" for the radius of CenterNet's own code, or "exact" for the smaller
///         one that keeps `min_overlap`.
///     stride: The pixels to a cell of the heatmap. Sizes and offsets stay in cells.
///
/// Args of forward:
///     logits: The predicted heatmap before its sigmoid, `[B, C, H, W]`.
///     pred_wh: The predicted sizes in cells, `[B, 2, H, W]`.
///     pred_reg: The predicted offsets in cells, `[B, 2, H, W]`.
///     boxes: `[B, K, 4]`: `x1, y1, x2, y2` in pixels. A box that has no area, is inverted, is not
///         finite or has its centre off the map is an empty slot.
///     labels: `[B, K]`: each box's class, or -1 in an empty slot.
///     normalizer: Replaces the divisor of the mean, such as by a count over several batches or
///         ranks. It has one element, gets no gradient, and counts as 1 if it is 0.
///
/// Returns:
///     The unweighted scalars `focal`, `wh` and `reg`.
///
/// Example:
///     lossops::CenterNetBoxLoss criterion;
///     auto results = criterion(logits, pred_wh, pred_reg, boxes, labels);
struct CenterNetBoxLossImpl : detail::LossModule<CenterNetBoxLossImpl, CenterNetBoxLossOptions> {
  using LossModule::LossModule;

  std::tuple<at::Tensor, at::Tensor, at::Tensor> forward(
      const at::Tensor& logits, const at::Tensor& pred_wh, const at::Tensor& pred_reg,
      const at::Tensor& boxes, const at::Tensor& labels,
      const std::optional<at::Tensor>& normalizer = std::nullopt) {
    return lossops::centernet_box_loss(logits, pred_wh, pred_reg, boxes, labels,
                                       options.min_overlap(), options.min_radius(),
                                       options.radius_rule(), normalizer, options.stride());
  }

 protected:
  FORWARD_HAS_DEFAULT_ARGS({5, detail::no_tensor()})
};
TORCH_MODULE(CenterNetBoxLoss);

struct CenterNetLossOptions {
  TORCH_ARG(double, wh_weight) = 0.1;
  TORCH_ARG(double, reg_weight) = 1.0;
  TORCH_ARG(bool, from_logits) = false;
  TORCH_ARG(std::optional<double>, expected_grad);
};

/// CenterNet's loss (Zhou et al., 2019) on dense targets: a focal term and two L1 terms.
///
/// With `p = clamp(pred_hm, 1e-6, 1 - 1e-6)` and `t = gt_hm`:
///
///     focal = -sum(t == 1 ? (1 - p)^2 * log(p) : (1 - t)^4 * p^2 * log(1 - p))
///     wh    = sum(abs(pred_wh - gt_wh)) over the cells where mask == 1, and reg likewise
///     loss  = (focal + wh_weight * wh + reg_weight * reg) / max(1, count(t == 1))
///
/// This is `centernet_loss` as a module.
///
/// Options:
///     wh_weight: The factor of the size term.
///     reg_weight: The factor of the offset term.
///     from_logits: Whether `p = sigmoid(pred_hm)`, with no clamp, so that a confidently wrong cell
///         keeps its gradient.
///     expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
///         when accumulating over `k` batches. Forward then writes the gradients too, and the
///         inputs are read once. A wrong value only costs time.
///
/// Args of forward:
///     pred_hm: The predicted heatmap, `[B, C, H, W]`.
///     gt_hm: The target heatmap, `[B, C, H, W]`, which is 1 at each object.
///     pred_wh: The predicted sizes, `[B, any, H, W]`.
///     gt_wh: The target sizes, of the shape of `pred_wh`.
///     pred_reg: The predicted offsets, `[B, any, H, W]`.
///     gt_reg: The target offsets, of the shape of `pred_reg`.
///     mask: `[B, 1, H, W]` or `[B, H, W]`: 1 or true where sizes and offsets count.
///
/// Returns:
///     A scalar.
///
/// Example:
///     lossops::CenterNetLoss criterion;
///     auto result = criterion(pred_hm, gt_hm, pred_wh, gt_wh, pred_reg, gt_reg, mask);
struct CenterNetLossImpl : detail::LossModule<CenterNetLossImpl, CenterNetLossOptions> {
  using LossModule::LossModule;

  at::Tensor forward(const at::Tensor& pred_hm, const at::Tensor& gt_hm, const at::Tensor& pred_wh,
                     const at::Tensor& gt_wh, const at::Tensor& pred_reg, const at::Tensor& gt_reg,
                     const at::Tensor& mask) {
    return lossops::centernet_loss(pred_hm, gt_hm, pred_wh, gt_wh, pred_reg, gt_reg, mask,
                                   options.wh_weight(), options.reg_weight(), options.from_logits(),
                                   options.expected_grad());
  }
};
TORCH_MODULE(CenterNetLoss);

struct ContrastiveLossOptions {
  TORCH_ARG(double, margin) = 1.0;
  TORCH_ARG(double, eps) = 1e-6;
  TORCH_ARG(bool, squared) = false;
  TORCH_ARG(std::string, reduction) = "mean";
  TORCH_ARG(std::optional<double>, expected_grad);
};

/// The hinge embedding loss of the Euclidean distance between two rows, in one pass.
///
///     d    = norm(input1 - input2 + eps, 2) over the last dimension
///     loss = (target != 1 ? max(margin - d, 0) : 0) + (target != -1 ? d : 0)
///
/// This is `contrastive_loss` as a module.
///
/// Options:
///     margin: The distance from which a dissimilar pair costs nothing.
///     eps: Added to each difference before the norm.
///     squared: Whether each of the two terms is half its square (Hadsell et al., 2006).
///     reduction: "mean", "sum" or "none".
///     expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
///         when accumulating over `k` batches. Forward then writes the gradients too, and the
///         inputs are read once. A wrong value only costs time.
///
/// Args of forward:
///     input1: Embeddings, `[..., D]`.
///     input2: `[..., D]`. It has as many dimensions as `input1`, and the two broadcast.
///     target: `[...]`, exactly the shape of `d`: 1 or true for a similar pair, and -1 or false for
///         a dissimilar one.
///
/// Returns:
///     A scalar, or with reduction "none" one loss for each pair, `[...]`.
///
/// Example:
///     lossops::ContrastiveLoss criterion;
///     auto result = criterion(input1, input2, target);
struct ContrastiveLossImpl : detail::LossModule<ContrastiveLossImpl, ContrastiveLossOptions> {
  using LossModule::LossModule;

  at::Tensor forward(const at::Tensor& input1, const at::Tensor& input2, const at::Tensor& target) {
    return lossops::contrastive_loss(input1, input2, target, options.margin(), options.eps(),
                                     options.squared(), options.reduction(),
                                     options.expected_grad());
  }
};
TORCH_MODULE(ContrastiveLoss);

struct CrossEntropyLossOptions {
  TORCH_ARG(at::Tensor, weight);
  TORCH_ARG(int64_t, ignore_index) = -100;
  TORCH_ARG(std::string, reduction) = "mean";
  TORCH_ARG(double, label_smoothing) = 0.0;
  TORCH_ARG(std::optional<double>, expected_grad);
};

/// The cross-entropy of logits and their labels or probabilities, as `F.cross_entropy`.
///
/// With `p = softmax(input)` over the classes, and `q` the target distribution after smoothing:
///
///     loss = -sum over c of weight[c] * q[c] * log(p[c])
///
/// The mean divides by the sum of `weight[label]` over the labels that count, or for probabilities
/// by the number of positions.
///
/// This is `cross_entropy` as a module.
///
/// Options:
///     weight: The weight of each class, `[C]`, or 1 if it is left out.
///     ignore_index: A label that does not count. It must be negative with probabilities.
///     reduction: "mean", "sum" or "none".
///     label_smoothing: The share of the target that is spread evenly over the classes, in [0, 1].
///     expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
///         when accumulating over `k` batches. Forward then writes the gradients too, and the
///         inputs are read once. A wrong value only costs time.
///
/// Args of forward:
///     input: Logits: `[C]`, `[N, C]` or `[N, C, d1, ...]`.
///     target: Labels, of the input's shape without `C`, or probabilities, of the input's shape.
///     normalizer: Replaces the divisor of the mean, such as by a count over several batches or
///         ranks. It has one element, gets no gradient, and counts as 1 if it is 0.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of the input's shape without `C`.
///
/// Example:
///     lossops::CrossEntropyLoss criterion;
///     auto result = criterion(input, target);
struct CrossEntropyLossImpl : detail::LossModule<CrossEntropyLossImpl, CrossEntropyLossOptions> {
  explicit CrossEntropyLossImpl(CrossEntropyLossOptions initial_options = {})
      : LossModule(std::move(initial_options)) {
    CrossEntropyLossImpl::reset();
  }

  void reset() override { weight = register_buffer("weight", detail::copy_of(options.weight())); }

  at::Tensor forward(const at::Tensor& input, const at::Tensor& target,
                     const std::optional<at::Tensor>& normalizer = std::nullopt) {
    return lossops::cross_entropy(input, target, detail::if_defined(weight), options.ignore_index(),
                                  options.reduction(), options.label_smoothing(), normalizer,
                                  options.expected_grad());
  }

  /// This buffer moves with the module. It is undefined if the option is.
  at::Tensor weight;

 protected:
  FORWARD_HAS_DEFAULT_ARGS({2, detail::no_tensor()})
};
TORCH_MODULE(CrossEntropyLoss);

struct DiceCrossEntropyLossOptions {
  TORCH_ARG(at::Tensor, weight);
  TORCH_ARG(int64_t, ignore_index) = -100;
  TORCH_ARG(bool, include_background) = true;
  TORCH_ARG(bool, batch) = false;
  TORCH_ARG(double, smooth) = 1e-5;
  TORCH_ARG(double, alpha) = 0.5;
  TORCH_ARG(double, beta) = 0.5;
  TORCH_ARG(double, dice_weight) = 1.0;
  TORCH_ARG(double, cross_entropy_weight) = 1.0;
};

/// The soft Dice or Tversky loss and the cross-entropy, in one read of the logits.
///
/// With `I`, `P` and `L` the intersection, predicted and labelled sums of `segmentation_sums`:
///
///     dice = 1 - mean((I + smooth / 2) / (I + alpha * (P - I) + beta * (L - I) + smooth / 2))
///
/// The mean is over images and classes. With the default `alpha` and `beta` the quotient is
/// `(2 * I + smooth) / (P + L + smooth)`.
///
/// This is `dice_cross_entropy` as a module.
///
/// Options:
///     weight: The weight of each class in the cross-entropy alone, `[C]`. It gets no gradient.
///     ignore_index: A label whose positions add to nothing.
///     include_background: Whether class 0 is in the mean of `dice`.
///     batch: Whether the sums are first added over the images.
///     smooth: At least 0. It gives a class that is absent, and not predicted, a loss of 0.
///     alpha: The weight of false positives, at least 0.
///     beta: The weight of false negatives, at least 0.
///     dice_weight: The factor of `dice`.
///     cross_entropy_weight: The factor of `cross_entropy`.
///
/// Args of forward:
///     input: Logits, `[B, C, d1, ...]`, with at least 2 classes.
///     target: Labels, `[B, d1, ...]` or `[B, 1, d1, ...]`, as integers or whole floating numbers.
///
/// Returns:
///     The scalar `dice_weight * dice + cross_entropy_weight * cross_entropy`.
///
/// Example:
///     lossops::DiceCrossEntropyLoss criterion;
///     auto result = criterion(input, target);
struct DiceCrossEntropyLossImpl
    : detail::LossModule<DiceCrossEntropyLossImpl, DiceCrossEntropyLossOptions> {
  explicit DiceCrossEntropyLossImpl(DiceCrossEntropyLossOptions initial_options = {})
      : LossModule(std::move(initial_options)) {
    DiceCrossEntropyLossImpl::reset();
  }

  void reset() override { weight = register_buffer("weight", detail::copy_of(options.weight())); }

  at::Tensor forward(const at::Tensor& input, const at::Tensor& target) {
    const auto [dice, cross_entropy] = lossops::dice_cross_entropy(
        input, target, detail::if_defined(weight), options.ignore_index(),
        options.include_background(), options.batch(), options.smooth(), options.alpha(),
        options.beta());
    return options.dice_weight() * dice + options.cross_entropy_weight() * cross_entropy;
  }

  /// This buffer moves with the module. It is undefined if the option is.
  at::Tensor weight;
};
TORCH_MODULE(DiceCrossEntropyLoss);

struct DistillationLossOptions {
  TORCH_ARG(double, temperature) = 1.0;
  TORCH_ARG(double, beta) = 0.0;
  TORCH_ARG(std::string, reduction) = "mean";
  TORCH_ARG(std::optional<double>, expected_grad);
};

/// The divergence of a student's softmax from a teacher's, with neither of them stored.
///
/// With `p = softmax(input / temperature)`, `q` the teacher's, and `m = beta * q + (1 - beta) * p`:
///
///     beta = 0:  KL(q || p)
///     beta = 1:  KL(p || q)
///     between:   beta * KL(q || m) + (1 - beta) * KL(p || m)
///
/// There is no factor of `temperature^2`. The mean divides by the rows that count, or by 1.
///
/// This is `distillation_loss` as a module.
///
/// Options:
///     temperature: Both sets of logits are divided by this. It is above 0.
///     beta: Chooses the divergence, in [0, 1].
///     reduction: "mean", "sum" or "none".
///     expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
///         when accumulating over `k` batches. Forward then writes the gradients too, and the
///         inputs are read once. A wrong value only costs time.
///
/// Args of forward:
///     input: The student's logits, `[..., V]`.
///     teacher: The teacher's logits, of the same shape. They get no gradient.
///     mask: `[...]`, of any real type, or bool. A row where it is 0 does not count.
///     normalizer: Replaces the divisor of the mean, such as by a count over several batches or
///         ranks. It has one element, gets no gradient, and counts as 1 if it is 0.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of shape `[...]`.
///
/// Example:
///     lossops::DistillationLoss criterion;
///     auto result = criterion(input, teacher);
struct DistillationLossImpl : detail::LossModule<DistillationLossImpl, DistillationLossOptions> {
  using LossModule::LossModule;

  at::Tensor forward(const at::Tensor& input, const at::Tensor& teacher,
                     const std::optional<at::Tensor>& mask = std::nullopt,
                     const std::optional<at::Tensor>& normalizer = std::nullopt) {
    return lossops::distillation_loss(input, teacher, options.temperature(), options.beta(), mask,
                                      normalizer, options.reduction(), options.expected_grad());
  }

 protected:
  FORWARD_HAS_DEFAULT_ARGS({2, detail::no_tensor()}, {3, detail::no_tensor()})
};
TORCH_MODULE(DistillationLoss);

struct GaussianFocalLossOptions {
  TORCH_ARG(double, alpha) = 2.0;
  TORCH_ARG(double, beta) = 4.0;
  TORCH_ARG(bool, from_logits) = false;
  TORCH_ARG(double, eps) = 1e-6;
  TORCH_ARG(std::string, reduction) = "mean";
  TORCH_ARG(std::optional<double>, expected_grad);
};

/// The focal loss against a heatmap of Gaussians, whose cells that equal 1 are the objects.
///
/// With `p = clamp(input, eps, 1 - eps)` and `t = target`:
///
///     loss = -(t == 1 ? (1 - p)^alpha * log(p) : abs(1 - t)^beta * p^alpha * log(1 - p))
///
/// The mean divides by `max(1, count(t == 1))`.
///
/// This is `gaussian_focal_loss` as a module.
///
/// Options:
///     alpha: The exponent that turns easy cells down, at least 0. Others than 2 are slower.
///     beta: The exponent that spares cells near an object, at least 0. Others than 4 are slower.
///     from_logits: Whether `p = sigmoid(input)`, with no clamp.
///     eps: The distance that probabilities keep from 0 and 1, in [0, 0.5].
///     reduction: "mean", "sum" or "none".
///     expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
///         when accumulating over `k` batches. Forward then writes the gradients too, and the
///         inputs are read once. A wrong value only costs time.
///
/// Args of forward:
///     input: Probabilities or logits, of any shape.
///     target: A floating heatmap of the input's shape.
///     normalizer: Replaces the divisor of the mean, such as by a count over several batches or
///         ranks. It has one element, gets no gradient, and counts as 1 if it is 0.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of the input's shape.
///
/// Example:
///     lossops::GaussianFocalLoss criterion;
///     auto result = criterion(input, target);
struct GaussianFocalLossImpl : detail::LossModule<GaussianFocalLossImpl, GaussianFocalLossOptions> {
  using LossModule::LossModule;

  at::Tensor forward(const at::Tensor& input, const at::Tensor& target,
                     const std::optional<at::Tensor>& normalizer = std::nullopt) {
    return lossops::gaussian_focal_loss(input, target, options.alpha(), options.beta(),
                                        options.from_logits(), options.eps(), normalizer,
                                        options.reduction(), options.expected_grad());
  }

 protected:
  FORWARD_HAS_DEFAULT_ARGS({2, detail::no_tensor()})
};
TORCH_MODULE(GaussianFocalLoss);

struct HingeEmbeddingLossOptions {
  TORCH_ARG(double, margin) = 1.0;
  TORCH_ARG(std::string, reduction) = "mean";
  TORCH_ARG(std::optional<double>, expected_grad);
};

/// A loss on distances: similar pairs should be close, and others a margin apart.
///
///     loss = (target != 1 ? max(margin - input, 0) : 0) + (target != -1 ? input : 0)
///
/// This is `hinge_embedding_loss` as a module.
///
/// Options:
///     margin: The distance from which a dissimilar pair costs nothing.
///     reduction: "mean", "sum" or "none".
///     expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
///         when accumulating over `k` batches. Forward then writes the gradients too, and the
///         inputs are read once. A wrong value only costs time.
///
/// Args of forward:
///     input: Distances, of any shape.
///     target: 1 for a similar pair and -1 for a dissimilar one. It broadcasts with `input`.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of the broadcast shape.
///
/// Example:
///     lossops::HingeEmbeddingLoss criterion;
///     auto result = criterion(input, target);
struct HingeEmbeddingLossImpl
    : detail::LossModule<HingeEmbeddingLossImpl, HingeEmbeddingLossOptions> {
  using LossModule::LossModule;

  at::Tensor forward(const at::Tensor& input, const at::Tensor& target) {
    return lossops::hinge_embedding_loss(input, target, options.margin(), options.reduction(),
                                         options.expected_grad());
  }
};
TORCH_MODULE(HingeEmbeddingLoss);

struct IndexedL1LossOptions {
  TORCH_ARG(std::string, reduction) = "mean";
};

/// The L1 loss of a regression map, read only at the cells that hold objects.
///
/// With `index[b, k] = y * W + x`:
///
///     loss[b, k, c] = weight[b, k, c] * abs(input[b, c, y, x] - target[b, k, c])
///
/// The mean divides by `max(1, count(index >= 0))`.
///
/// This is `indexed_l1_loss` as a module.
///
/// Options:
///     reduction: "mean", "sum" or "none".
///
/// Args of forward:
///     input: The regression map, `[B, C, H, W]`.
///     index: `[B, K]`: each object's cell, or -1 in an empty slot. Slots may share a cell.
///     target: `[B, K, C]`.
///     weight: `[B, K]`, or three dimensions that broadcast to `[B, K, C]`. It may be bool. An
///         element of weight 0 adds nothing, but its slot stays in the divisor.
///     normalizer: Replaces the divisor of the mean, such as by a count over several batches or
///         ranks. It has one element, gets no gradient, and counts as 1 if it is 0.
///
/// Returns:
///     A scalar, or with reduction "none" `[B, K, C]`.
///
/// Example:
///     lossops::IndexedL1Loss criterion;
///     auto result = criterion(input, index, target);
struct IndexedL1LossImpl : detail::LossModule<IndexedL1LossImpl, IndexedL1LossOptions> {
  using LossModule::LossModule;

  at::Tensor forward(const at::Tensor& input, const at::Tensor& index, const at::Tensor& target,
                     const std::optional<at::Tensor>& weight = std::nullopt,
                     const std::optional<at::Tensor>& normalizer = std::nullopt) {
    return lossops::indexed_l1_loss(input, index, target, weight, normalizer, options.reduction());
  }

 protected:
  FORWARD_HAS_DEFAULT_ARGS({3, detail::no_tensor()}, {4, detail::no_tensor()})
};
TORCH_MODULE(IndexedL1Loss);

struct InfoNCELossOptions {
  TORCH_ARG(double, temperature) = 0.05;
  TORCH_ARG(bool, symmetric) = false;
  TORCH_ARG(bool, normalize) = true;
  TORCH_ARG(std::string, reduction) = "mean";
  TORCH_ARG(std::optional<int64_t>, chunk_size);
};

/// The loss of CLIP and of sentence embeddings: each query must pick out its own key.
///
///     z    = normalize(query) @ normalize(keys).T / temperature
///     loss = cross_entropy(z, arange(N))
///
/// The similarities are made a chunk of queries at a time, so memory does not grow with `N * M`.
///
/// This is `info_nce_loss` as a module.
///
/// Options:
///     temperature: The similarities are divided by this. It is above 0.
///     symmetric: Whether row `i`'s loss is the mean of that of query `i` and that of key `i`
///         against the `N` queries.
///     normalize: Whether to use unit vectors, which are rounded to the query's type. A zero vector
///         stays 0.
///     reduction: "mean", "sum" or "none".
///     chunk_size: The most rows whose logits exist at a time. By default memory is bounded.
///
/// Args of forward:
///     query: `[N, D]`.
///     keys: `[M, D]` with `M >= N`, of the query's type. Key `i` is the positive of query `i`, and
///         all others are its negatives. Beside a half query they may be float32.
///     scale: One element that replaces `1 / temperature`, and gets a gradient. For CLIP it is
///         `logit_scale.exp()`.
///     key_ids: Integers, `[M]`. Query `i` and key `j != i` do not meet if `key_ids[j] ==
///         key_ids[i]`.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of shape `[N]`.
///
/// Example:
///     lossops::InfoNCELoss criterion;
///     auto result = criterion(query, keys);
struct InfoNCELossImpl : detail::LossModule<InfoNCELossImpl, InfoNCELossOptions> {
  using LossModule::LossModule;

  at::Tensor forward(const at::Tensor& query, const at::Tensor& keys,
                     const std::optional<at::Tensor>& scale = std::nullopt,
                     const std::optional<at::Tensor>& key_ids = std::nullopt) {
    return lossops::info_nce_loss(query, keys, options.temperature(), scale, options.symmetric(),
                                  options.normalize(), key_ids, options.reduction(),
                                  options.chunk_size());
  }

 protected:
  FORWARD_HAS_DEFAULT_ARGS({2, detail::no_tensor()}, {3, detail::no_tensor()})
};
TORCH_MODULE(InfoNCELoss);

struct LinearCrossEntropyLossOptions {
  TORCH_ARG(at::Tensor, weight);
  TORCH_ARG(std::string, reduction) = "mean";
  TORCH_ARG(int64_t, ignore_index) = -100;
  TORCH_ARG(double, label_smoothing) = 0.0;
  TORCH_ARG(double, epsilon) = 0.0;
  TORCH_ARG(double, z_loss) = 0.0;
  TORCH_ARG(double, logit_scale) = 1.0;
  TORCH_ARG(std::optional<double>, softcap);
  TORCH_ARG(std::optional<int64_t>, chunk_size);
};

/// A linear head and its cross-entropy, by chunks of logits in float32.
///
///     z    = logit_scale * (input @ linear_weight.T + linear_bias)
///     z    = softcap * tanh(z / softcap), if softcap is given
///     loss = poly_loss(z, target, epsilon, weight, ...) + z_loss * logsumexp(z)^2
///
/// The mean divides by the sum of `weight[label]` over the labels that count.
///
/// This is `linear_cross_entropy` as a module.
///
/// Options:
///     weight: The weight of each class, `[V]`, or 1 if it is left out. It gets no gradient.
///     reduction: "mean", "sum" or "none".
///     ignore_index: A label that does not count.
///     label_smoothing: The share of the target that is spread evenly over the classes, in [0, 1].
///     epsilon: The factor of the Poly-1 term. With 0 the loss is cross-entropy.
///     z_loss: The factor of the squared logsumexp of each row that counts, at least 0.
///     logit_scale: The factor of the logits, before any soft cap. It is above 0.
///     softcap: The bound of the logits' magnitude, above 0.
///     chunk_size: The most rows whose logits exist at a time. By default memory is bounded.
///
/// Args of forward:
///     input: Hidden states, `[..., H]`.
///     linear_weight: The head's weight, `[V, H]`, of the input's type. Beside a half input it may
///         be float32, as under autocast, and then its gradient is never rounded to half.
///     target: Labels, `[...]`. Nothing is shifted.
///     linear_bias: The head's bias, `[V]`. A class whose bias is -inf is masked.
///     normalizer: Replaces the divisor of the mean, such as by a count over several batches or
///         ranks. It has one element, gets no gradient, and counts as 1 if it is 0.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of the target's shape.
///
/// Example:
///     lossops::LinearCrossEntropyLoss criterion;
///     auto result = criterion(input, linear_weight, target);
struct LinearCrossEntropyLossImpl
    : detail::LossModule<LinearCrossEntropyLossImpl, LinearCrossEntropyLossOptions> {
  explicit LinearCrossEntropyLossImpl(LinearCrossEntropyLossOptions initial_options = {})
      : LossModule(std::move(initial_options)) {
    LinearCrossEntropyLossImpl::reset();
  }

  void reset() override { weight = register_buffer("weight", detail::copy_of(options.weight())); }

  at::Tensor forward(const at::Tensor& input, const at::Tensor& linear_weight,
                     const at::Tensor& target,
                     const std::optional<at::Tensor>& linear_bias = std::nullopt,
                     const std::optional<at::Tensor>& normalizer = std::nullopt) {
    return lossops::linear_cross_entropy(
        input, linear_weight, target, linear_bias, detail::if_defined(weight), options.reduction(),
        options.ignore_index(), options.label_smoothing(), options.epsilon(), options.z_loss(),
        options.logit_scale(), options.softcap(), normalizer, options.chunk_size());
  }

  /// This buffer moves with the module. It is undefined if the option is.
  at::Tensor weight;

 protected:
  FORWARD_HAS_DEFAULT_ARGS({3, detail::no_tensor()}, {4, detail::no_tensor()})
};
TORCH_MODULE(LinearCrossEntropyLoss);

struct LogisticRankingLossOptions {
  TORCH_ARG(std::string, reduction) = "mean";
  TORCH_ARG(std::optional<double>, expected_grad);
};

/// The pairwise logistic loss of RankNet, BPR and reward models.
///
///     loss = softplus(-target * (input1 - input2) + margin)
///
/// All four tensors broadcast, and the result is stored only if the reduction is "none".
///
/// This is `logistic_ranking_loss` as a module.
///
/// Options:
///     reduction: "mean", "sum" or "none".
///     expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
///         when accumulating over `k` batches. Forward then writes the gradients too, and the
///         inputs are read once. A wrong value only costs time.
///
/// Args of forward:
///     input1: Scores, of any shape.
///     input2: The scores to compare them with.
///     target: 1 or true where `input1` should rank higher, and -1 or false where `input2` should.
///         It is 1 if it is left out.
///     margin: The lead that is asked of each pair, and 0 if it is left out.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of the broadcast shape.
///
/// Example:
///     lossops::LogisticRankingLoss criterion;
///     auto result = criterion(input1, input2);
struct LogisticRankingLossImpl
    : detail::LossModule<LogisticRankingLossImpl, LogisticRankingLossOptions> {
  using LossModule::LossModule;

  at::Tensor forward(const at::Tensor& input1, const at::Tensor& input2,
                     const std::optional<at::Tensor>& target = std::nullopt,
                     const std::optional<at::Tensor>& margin = std::nullopt) {
    return lossops::logistic_ranking_loss(input1, input2, target, margin, options.reduction(),
                                          options.expected_grad());
  }

 protected:
  FORWARD_HAS_DEFAULT_ARGS({2, detail::no_tensor()}, {3, detail::no_tensor()})
};
TORCH_MODULE(LogisticRankingLoss);

struct MarginRankingLossOptions {
  TORCH_ARG(double, margin) = 0.0;
  TORCH_ARG(std::string, reduction) = "mean";
  TORCH_ARG(std::optional<double>, expected_grad);
};

/// A hinge on the difference of two scores, one of which should rank higher.
///
///     loss = max(-target * (input1 - input2) + margin, 0)
///
/// The three tensors have the same number of dimensions, and broadcast. All pairs of `[N, 1]` and
/// `[1, M]` take O(N + M) memory, unless the reduction is "none".
///
/// This is `margin_ranking_loss` as a module.
///
/// Options:
///     margin: The lead from which a pair costs nothing.
///     reduction: "mean", "sum" or "none".
///     expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
///         when accumulating over `k` batches. Forward then writes the gradients too, and the
///         inputs are read once. A wrong value only costs time.
///
/// Args of forward:
///     input1: Scores, of any shape.
///     input2: The scores to compare them with.
///     target: 1 where `input1` should rank higher, and -1 where `input2` should.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of the broadcast shape.
///
/// Example:
///     lossops::MarginRankingLoss criterion;
///     auto result = criterion(input1, input2, target);
struct MarginRankingLossImpl : detail::LossModule<MarginRankingLossImpl, MarginRankingLossOptions> {
  using LossModule::LossModule;

  at::Tensor forward(const at::Tensor& input1, const at::Tensor& input2, const at::Tensor& target) {
    return lossops::margin_ranking_loss(input1, input2, target, options.margin(),
                                        options.reduction(), options.expected_grad());
  }
};
TORCH_MODULE(MarginRankingLoss);

struct PolyFocalLossOptions {
  TORCH_ARG(double, epsilon) = 1.0;
  TORCH_ARG(double, alpha) = 0.25;
  TORCH_ARG(double, gamma) = 2.0;
  TORCH_ARG(std::string, reduction) = "mean";
  TORCH_ARG(std::optional<double>, expected_grad);
};

/// The sigmoid focal loss (Lin et al., 2017) with a Poly-1 term.
///
/// With `p = sigmoid(input)`, `t = target` and `BCE` the binary cross-entropy:
///
///     p_t     = t * p + (1 - t) * (1 - p)
///     alpha_t = t * alpha + (1 - t) * (1 - alpha)
///     loss    = weight * alpha_t * ((1 - p_t)^gamma * BCE + epsilon * (1 - p_t)^(gamma + 1))
///
/// The mean divides by the number of elements, whatever their weights.
///
/// This is `poly_focal_loss` as a module.
///
/// Options:
///     epsilon: The factor of the Poly-1 term. With 0 the loss is the plain focal loss.
///     alpha: The weight of the positive class. A negative one makes `alpha_t` 1.
///     gamma: The exponent that turns easy elements down. Others than 2 are slower.
///     reduction: "mean", "sum" or "none".
///     expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
///         when accumulating over `k` batches. Forward then writes the gradients too, and the
///         inputs are read once. A wrong value only costs time.
///
/// Args of forward:
///     input: Logits, of any shape.
///     target: Of the input's shape, in [0, 1]. It has any real type, or bool.
///     weight: It broadcasts to `input`, and may be bool. An element of weight 0 adds nothing,
///         whatever its target holds.
///     normalizer: Replaces the divisor of the mean, such as by a count over several batches or
///         ranks. It has one element, gets no gradient, and counts as 1 if it is 0.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of the input's shape.
///
/// Example:
///     lossops::PolyFocalLoss criterion;
///     auto result = criterion(input, target);
struct PolyFocalLossImpl : detail::LossModule<PolyFocalLossImpl, PolyFocalLossOptions> {
  using LossModule::LossModule;

  at::Tensor forward(const at::Tensor& input, const at::Tensor& target,
                     const std::optional<at::Tensor>& weight = std::nullopt,
                     const std::optional<at::Tensor>& normalizer = std::nullopt) {
    return lossops::poly_focal_loss(input, target, options.epsilon(), options.alpha(),
                                    options.gamma(), options.reduction(), options.expected_grad(),
                                    weight, normalizer);
  }

 protected:
  FORWARD_HAS_DEFAULT_ARGS({2, detail::no_tensor()}, {3, detail::no_tensor()})
};
TORCH_MODULE(PolyFocalLoss);

struct PolyLossOptions {
  TORCH_ARG(double, epsilon) = 1.0;
  TORCH_ARG(at::Tensor, weight);
  TORCH_ARG(int64_t, ignore_index) = -100;
  TORCH_ARG(std::string, reduction) = "mean";
  TORCH_ARG(double, label_smoothing) = 0.0;
  TORCH_ARG(std::optional<double>, expected_grad);
};

/// Poly-1 (Leng et al., 2022): cross-entropy plus `epsilon * (1 - p_target)`.
///
/// With `p = softmax(input)` over the classes, and `q` the target distribution after smoothing:
///
///     loss = sum over c of weight[c] * q[c] * (-log(p[c]) + epsilon * (1 - p[c]))
///
/// The mean divides by the sum of `weight[label]` over the labels that count, or for probabilities
/// by the number of positions.
///
/// This is `poly_loss` as a module.
///
/// Options:
///     epsilon: The factor of the Poly-1 term. With 0 the loss is cross-entropy.
///     weight: The weight of each class, `[C]`, or 1 if it is left out.
///     ignore_index: A label that does not count. It must be negative with probabilities.
///     reduction: "mean", "sum" or "none".
///     label_smoothing: The share of the target that is spread evenly over the classes, in [0, 1].
///     expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
///         when accumulating over `k` batches. Forward then writes the gradients too, and the
///         inputs are read once. A wrong value only costs time.
///
/// Args of forward:
///     input: Logits: `[C]`, `[N, C]` or `[N, C, d1, ...]`.
///     target: Labels, of the input's shape without `C`, or probabilities, of the input's shape.
///     normalizer: Replaces the divisor of the mean, such as by a count over several batches or
///         ranks. It has one element, gets no gradient, and counts as 1 if it is 0.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of the input's shape without `C`.
///
/// Example:
///     lossops::PolyLoss criterion;
///     auto result = criterion(input, target);
struct PolyLossImpl : detail::LossModule<PolyLossImpl, PolyLossOptions> {
  explicit PolyLossImpl(PolyLossOptions initial_options = {})
      : LossModule(std::move(initial_options)) {
    PolyLossImpl::reset();
  }

  void reset() override { weight = register_buffer("weight", detail::copy_of(options.weight())); }

  at::Tensor forward(const at::Tensor& input, const at::Tensor& target,
                     const std::optional<at::Tensor>& normalizer = std::nullopt) {
    return lossops::poly_loss(input, target, options.epsilon(), detail::if_defined(weight),
                              options.ignore_index(), options.reduction(),
                              options.label_smoothing(), options.expected_grad(), normalizer);
  }

  /// This buffer moves with the module. It is undefined if the option is.
  at::Tensor weight;

 protected:
  FORWARD_HAS_DEFAULT_ARGS({2, detail::no_tensor()})
};
TORCH_MODULE(PolyLoss);

struct TripletMarginLossOptions {
  TORCH_ARG(double, margin) = 1.0;
  TORCH_ARG(double, p) = 2.0;
  TORCH_ARG(double, eps) = 1e-6;
  TORCH_ARG(bool, swap) = false;
  TORCH_ARG(std::string, reduction) = "mean";
  TORCH_ARG(std::optional<double>, expected_grad);
};

/// The triplet loss: an anchor should be nearer to its positive than to its negative.
///
///     d(x, y) = norm(x - y + eps, p) over the last dimension
///     loss    = max(d(anchor, positive) - d(anchor, negative) + margin, 0)
///
/// The inputs have the same number of dimensions, and each pair broadcasts on its own.
///
/// This is `triplet_margin_loss` as a module.
///
/// Options:
///     margin: How much farther the negative should be. It is above 0.
///     p: The order of the norm. Others than 1 and 2 are several times slower.
///     eps: Added to each difference before the norm.
///     swap: Whether the negative's distance is the smaller of those to the anchor and the
///         positive.
///     reduction: "mean", "sum" or "none".
///     expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
///         when accumulating over `k` batches. Forward then writes the gradients too, and the
///         inputs are read once. A wrong value only costs time.
///
/// Args of forward:
///     anchor: Embeddings, `[..., D]`.
///     positive: `[..., D]`, of the anchor's class.
///     negative: `[..., D]`, of another class.
///
/// Returns:
///     A scalar, or with reduction "none" one loss for each triplet, `[...]`.
///
/// Example:
///     lossops::TripletMarginLoss criterion;
///     auto result = criterion(anchor, positive, negative);
struct TripletMarginLossImpl : detail::LossModule<TripletMarginLossImpl, TripletMarginLossOptions> {
  using LossModule::LossModule;

  at::Tensor forward(const at::Tensor& anchor, const at::Tensor& positive,
                     const at::Tensor& negative) {
    return lossops::triplet_margin_loss(anchor, positive, negative, options.margin(), options.p(),
                                        options.eps(), options.swap(), options.reduction(),
                                        options.expected_grad());
  }
};
TORCH_MODULE(TripletMarginLoss);

}  // namespace lossops
