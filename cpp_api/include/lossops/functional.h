// Written by scripts/generate_wrappers.py from the schemas in ops/. Edit those, not this file.
//
// The operators as functions. Each takes the arguments of the operator of the same name, and goes
// through the dispatcher, so autograd, autocast and tracing apply. See docs/operators.md.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>

#define LOSSOPS_API __attribute__((visibility("default")))

namespace lossops {

/// The triplet loss over triplets that are mined from the labels of a batch.
///
/// Each row is an anchor. Its positives are the other rows with its label, and its negatives are
/// the rest. A triplet costs
///
///     max(d(anchor, positive) - d(anchor, negative) + margin, 0)
///
/// docs/embeddings.md has the rules for ties, memory banks and several ranks.
///
/// Args:
///     embeddings: `[N, D]`.
///     labels: `[N]`. They are only compared, so any integer will do and none is ignored.
///     margin: How much farther the negative should be. It is any finite number.
///     mining: "hard" takes each anchor's farthest positive and nearest negative. "semihard" takes,
///         for each positive, the nearest negative beyond it, or else the farthest. "all" takes
///         every triplet, and without `soft` averages over those that cost more than 0.
///     distance: "euclidean", "squared" or "cosine", which is `1 - cos(x, y)`.
///     soft: Whether a softplus takes the place of `max(x, 0)`.
///     ref_embeddings: `[M, D]`. If it is given, positives and negatives come from there alone.
///     ref_labels: `[M]`, the labels of `ref_embeddings`.
///     ref_offset: Anchor `i` is row `ref_offset + i` of the references, and so not its own
///         positive. With -1 the anchors are not among them.
///
/// Returns:
///     The mean cost of the triplets, a scalar. It is 0 if there is none.
///
/// Example:
///     auto result = lossops::batch_triplet_loss(embeddings, labels);
LOSSOPS_API at::Tensor batch_triplet_loss(
    const at::Tensor& embeddings, const at::Tensor& labels, double margin = 1.0,
    std::string_view mining = "hard", std::string_view distance = "euclidean", bool soft = false,
    const std::optional<at::Tensor>& ref_embeddings = std::nullopt,
    const std::optional<at::Tensor>& ref_labels = std::nullopt, int64_t ref_offset = -1);

/// The cross-entropy of independent yes-or-no labels, as `F.binary_cross_entropy_with_logits`.
///
///     loss = weight * (pos_weight * target * softplus(-input) + (1 - target) * softplus(input))
///
/// Args:
///     input: Logits, of any shape.
///     target: Of the input's shape, in [0, 1]. It has any real type, or bool.
///     weight: It broadcasts to `input`, and may be bool. An element of weight 0 adds nothing.
///     reduction: "mean", "sum" or "none".
///     pos_weight: The factor of the positive class. It broadcasts to `input`.
///     expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
///         when accumulating over `k` batches. Forward then writes the gradients too, and the
///         inputs are read once. A wrong value only costs time.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of the input's shape.
///
/// Example:
///     auto result = lossops::binary_cross_entropy_with_logits(input, target);
LOSSOPS_API at::Tensor binary_cross_entropy_with_logits(
    const at::Tensor& input, const at::Tensor& target,
    const std::optional<at::Tensor>& weight = std::nullopt, std::string_view reduction = "mean",
    const std::optional<at::Tensor>& pos_weight = std::nullopt,
    std::optional<double> expected_grad = std::nullopt);

/// CenterNet's three terms straight from boxes, with no target heatmap stored.
///
/// With `heatmap, index, size, offset` from `centernet_targets`, and `n = max(1, slots in use)`:
///
///     focal = gaussian_focal_loss(logits, heatmap, from_logits=True, normalizer=n)
///     wh    = indexed_l1_loss(pred_wh, index, size, normalizer=n)
///     reg   = indexed_l1_loss(pred_reg, index, offset, normalizer=n)
///
/// Args:
///     logits: The predicted heatmap before its sigmoid, `[B, C, H, W]`.
///     pred_wh: The predicted sizes in cells, `[B, 2, H, W]`.
///     pred_reg: The predicted offsets in cells, `[B, 2, H, W]`.
///     boxes: `[B, K, 4]`: `x1, y1, x2, y2` in pixels. A box that has no area, is inverted, is not
///         finite or has its centre off the map is an empty slot.
///     labels: `[B, K]`: each box's class, or -1 in an empty slot.
///     min_overlap: The overlap with the true box that sets a Gaussian's radius, in (0, 1].
///     min_radius: The smallest radius of a Gaussian, in cells.
///     radius_rule: "original" for the radius of CenterNet's own code, or "exact" for the smaller
///         one that keeps `min_overlap`.
///     normalizer: Replaces the divisor of the mean, such as by a count over several batches or
///         ranks. It has one element, gets no gradient, and counts as 1 if it is 0.
///     stride: The pixels to a cell of the heatmap. Sizes and offsets stay in cells.
///
/// Returns:
///     The unweighted scalars `focal`, `wh` and `reg`.
///
/// Example:
///     auto results = lossops::centernet_box_loss(logits, pred_wh, pred_reg, boxes, labels);
LOSSOPS_API std::tuple<at::Tensor, at::Tensor, at::Tensor> centernet_box_loss(
    const at::Tensor& logits, const at::Tensor& pred_wh, const at::Tensor& pred_reg,
    const at::Tensor& boxes, const at::Tensor& labels, double min_overlap = 0.7,
    int64_t min_radius = 0, std::string_view radius_rule = "original",
    const std::optional<at::Tensor>& normalizer = std::nullopt, double stride = 1.0);

/// The boxes at the peaks that `heatmap_peaks` finds, best first.
///
/// With `wh` and `reg` read at a peak's cell `(x, y)`, and no clipping:
///
///     centre = (x, y) + reg
///     box    = stride * (centre - wh / 2, centre + wh / 2)
///
/// Args:
///     heatmap: `[B, C, H, W]`.
///     pred_wh: The predicted sizes in cells, `[B, 2, H, W]`.
///     pred_reg: The predicted offsets in cells, `[B, 2, H, W]`.
///     k: The slots for each image.
///     kernel: The side of a peak's neighbourhood. It is odd.
///     from_logits: Whether the scores are the sigmoid of the heatmap.
///     stride: The pixels to a cell of the heatmap. Sizes and offsets stay in cells.
///
/// Returns:
///     `boxes`, `[B, k, 4]`, as `x1, y1, x2, y2` in pixels; and `scores` and `labels`, `[B, k]`.
///     Slots beyond the last peak have zeros and label -1. None has a gradient.
///
/// Example:
///     auto results = lossops::centernet_decode(heatmap, pred_wh, pred_reg);
LOSSOPS_API std::tuple<at::Tensor, at::Tensor, at::Tensor> centernet_decode(
    const at::Tensor& heatmap, const at::Tensor& pred_wh, const at::Tensor& pred_reg,
    int64_t k = 100, int64_t kernel = 3, bool from_logits = false, double stride = 1.0);

/// CenterNet's loss (Zhou et al., 2019) on dense targets: a focal term and two L1 terms.
///
/// With `p = clamp(pred_hm, 1e-6, 1 - 1e-6)` and `t = gt_hm`:
///
///     focal = -sum(t == 1 ? (1 - p)^2 * log(p) : (1 - t)^4 * p^2 * log(1 - p))
///     wh    = sum(abs(pred_wh - gt_wh)) over the cells where mask == 1, and reg likewise
///     loss  = (focal + wh_weight * wh + reg_weight * reg) / max(1, count(t == 1))
///
/// Args:
///     pred_hm: The predicted heatmap, `[B, C, H, W]`.
///     gt_hm: The target heatmap, `[B, C, H, W]`, which is 1 at each object.
///     pred_wh: The predicted sizes, `[B, any, H, W]`.
///     gt_wh: The target sizes, of the shape of `pred_wh`.
///     pred_reg: The predicted offsets, `[B, any, H, W]`.
///     gt_reg: The target offsets, of the shape of `pred_reg`.
///     mask: `[B, 1, H, W]` or `[B, H, W]`: 1 or true where sizes and offsets count.
///     wh_weight: The factor of the size term.
///     reg_weight: The factor of the offset term.
///     from_logits: Whether `p = sigmoid(pred_hm)`, with no clamp, so that a confidently wrong cell
///         keeps its gradient.
///     expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
///         when accumulating over `k` batches. Forward then writes the gradients too, and the
///         inputs are read once. A wrong value only costs time.
///
/// Returns:
///     A scalar.
///
/// Example:
///     auto result = lossops::centernet_loss(pred_hm, gt_hm, pred_wh, gt_wh, pred_reg, gt_reg,
///         mask);
LOSSOPS_API at::Tensor centernet_loss(const at::Tensor& pred_hm, const at::Tensor& gt_hm,
                                      const at::Tensor& pred_wh, const at::Tensor& gt_wh,
                                      const at::Tensor& pred_reg, const at::Tensor& gt_reg,
                                      const at::Tensor& mask, double wh_weight = 0.1,
                                      double reg_weight = 1.0, bool from_logits = false,
                                      std::optional<double> expected_grad = std::nullopt);

/// CenterNet's training targets: a heatmap of Gaussians, and each box's cell, size and offset.
///
/// With the boxes divided by `stride`, `c` a box's centre and `(x, y) = floor(c)`:
///
///     index = y * width + x,  wh = (x2 - x1, y2 - y1),  reg = c - floor(c)
///     r     = max(min_radius, floor(radius)),  sigma = (2 * r + 1) / 6
///
/// A box draws `exp(-(dx^2 + dy^2) / (2 * sigma^2))` up to `r` cells from `(x, y)` on each axis,
/// and the heatmap is the maximum over a class's boxes. docs/detection.md gives the radius.
///
/// Args:
///     boxes: `[B, K, 4]`: `x1, y1, x2, y2` in pixels. A box that has no area, is inverted, is not
///         finite or has its centre off the map is an empty slot.
///     labels: `[B, K]`: each box's class, or -1 in an empty slot.
///     num_classes: The channels of the heatmap.
///     height: The rows of the heatmap.
///     width: The columns of the heatmap.
///     min_overlap: The overlap with the true box that sets a Gaussian's radius, in (0, 1].
///     min_radius: The smallest radius of a Gaussian, in cells.
///     radius_rule: "original" for the radius of CenterNet's own code, or "exact" for the smaller
///         one that keeps `min_overlap`.
///     stride: The pixels to a cell of the heatmap. Sizes and offsets stay in cells.
///
/// Returns:
///     `heatmap`, `[B, num_classes, height, width]` in float32; `index`, `[B, K]`; and `wh` and
///     `reg`, `[B, K, 2]`. An empty slot has index -1 and zeros. None has a gradient.
///
/// Example:
///     auto results = lossops::centernet_targets(boxes, labels, num_classes, height, width);
LOSSOPS_API std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> centernet_targets(
    const at::Tensor& boxes, const at::Tensor& labels, c10::SymInt num_classes, c10::SymInt height,
    c10::SymInt width, double min_overlap = 0.7, int64_t min_radius = 0,
    std::string_view radius_rule = "original", double stride = 1.0);

/// The hinge embedding loss of the Euclidean distance between two rows, in one pass.
///
///     d    = norm(input1 - input2 + eps, 2) over the last dimension
///     loss = (target != 1 ? max(margin - d, 0) : 0) + (target != -1 ? d : 0)
///
/// Args:
///     input1: Embeddings, `[..., D]`.
///     input2: `[..., D]`. It has as many dimensions as `input1`, and the two broadcast.
///     target: `[...]`, exactly the shape of `d`: 1 or true for a similar pair, and -1 or false for
///         a dissimilar one.
///     margin: The distance from which a dissimilar pair costs nothing.
///     eps: Added to each difference before the norm.
///     squared: Whether each of the two terms is half its square (Hadsell et al., 2006).
///     reduction: "mean", "sum" or "none".
///     expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
///         when accumulating over `k` batches. Forward then writes the gradients too, and the
///         inputs are read once. A wrong value only costs time.
///
/// Returns:
///     A scalar, or with reduction "none" one loss for each pair, `[...]`.
///
/// Example:
///     auto result = lossops::contrastive_loss(input1, input2, target);
LOSSOPS_API at::Tensor contrastive_loss(const at::Tensor& input1, const at::Tensor& input2,
                                        const at::Tensor& target, double margin = 1.0,
                                        double eps = 1e-6, bool squared = false,
                                        std::string_view reduction = "mean",
                                        std::optional<double> expected_grad = std::nullopt);

/// The cross-entropy of logits and their labels or probabilities, as `F.cross_entropy`.
///
/// With `p = softmax(input)` over the classes, and `q` the target distribution after smoothing:
///
///     loss = -sum over c of weight[c] * q[c] * log(p[c])
///
/// The mean divides by the sum of `weight[label]` over the labels that count, or for probabilities
/// by the number of positions.
///
/// Args:
///     input: Logits: `[C]`, `[N, C]` or `[N, C, d1, ...]`.
///     target: Labels, of the input's shape without `C`, or probabilities, of the input's shape.
///     weight: The weight of each class, `[C]`, or 1 if it is left out.
///     ignore_index: A label that does not count. It must be negative with probabilities.
///     reduction: "mean", "sum" or "none".
///     label_smoothing: The share of the target that is spread evenly over the classes, in [0, 1].
///     normalizer: Replaces the divisor of the mean, such as by a count over several batches or
///         ranks. It has one element, gets no gradient, and counts as 1 if it is 0.
///     expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
///         when accumulating over `k` batches. Forward then writes the gradients too, and the
///         inputs are read once. A wrong value only costs time.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of the input's shape without `C`.
///
/// Example:
///     auto result = lossops::cross_entropy(input, target);
LOSSOPS_API at::Tensor cross_entropy(const at::Tensor& input, const at::Tensor& target,
                                     const std::optional<at::Tensor>& weight = std::nullopt,
                                     int64_t ignore_index = -100,
                                     std::string_view reduction = "mean",
                                     double label_smoothing = 0.0,
                                     const std::optional<at::Tensor>& normalizer = std::nullopt,
                                     std::optional<double> expected_grad = std::nullopt);

/// The soft Dice or Tversky loss and the cross-entropy, in one read of the logits.
///
/// With `I`, `P` and `L` the intersection, predicted and labelled sums of `segmentation_sums`:
///
///     dice = 1 - mean((I + smooth / 2) / (I + alpha * (P - I) + beta * (L - I) + smooth / 2))
///
/// The mean is over images and classes. With the default `alpha` and `beta` the quotient is
/// `(2 * I + smooth) / (P + L + smooth)`.
///
/// Args:
///     input: Logits, `[B, C, d1, ...]`, with at least 2 classes.
///     target: Labels, `[B, d1, ...]` or `[B, 1, d1, ...]`, as integers or whole floating numbers.
///     weight: The weight of each class in the cross-entropy alone, `[C]`. It gets no gradient.
///     ignore_index: A label whose positions add to nothing.
///     include_background: Whether class 0 is in the mean of `dice`.
///     batch: Whether the sums are first added over the images.
///     smooth: At least 0. It gives a class that is absent, and not predicted, a loss of 0.
///     alpha: The weight of false positives, at least 0.
///     beta: The weight of false negatives, at least 0.
///
/// Returns:
///     The scalars `dice` and `cross_entropy`, which is 0 if no position counts.
///
/// Example:
///     auto results = lossops::dice_cross_entropy(input, target);
LOSSOPS_API std::tuple<at::Tensor, at::Tensor> dice_cross_entropy(
    const at::Tensor& input, const at::Tensor& target,
    const std::optional<at::Tensor>& weight = std::nullopt, int64_t ignore_index = -100,
    bool include_background = true, bool batch = false, double smooth = 1e-5, double alpha = 0.5,
    double beta = 0.5);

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
/// Args:
///     input: The student's logits, `[..., V]`.
///     teacher: The teacher's logits, of the same shape. They get no gradient.
///     temperature: Both sets of logits are divided by this. It is above 0.
///     beta: Chooses the divergence, in [0, 1].
///     mask: `[...]`, of any real type, or bool. A row where it is 0 does not count.
///     normalizer: Replaces the divisor of the mean, such as by a count over several batches or
///         ranks. It has one element, gets no gradient, and counts as 1 if it is 0.
///     reduction: "mean", "sum" or "none".
///     expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
///         when accumulating over `k` batches. Forward then writes the gradients too, and the
///         inputs are read once. A wrong value only costs time.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of shape `[...]`.
///
/// Example:
///     auto result = lossops::distillation_loss(input, teacher);
LOSSOPS_API at::Tensor distillation_loss(const at::Tensor& input, const at::Tensor& teacher,
                                         double temperature = 1.0, double beta = 0.0,
                                         const std::optional<at::Tensor>& mask = std::nullopt,
                                         const std::optional<at::Tensor>& normalizer = std::nullopt,
                                         std::string_view reduction = "mean",
                                         std::optional<double> expected_grad = std::nullopt);

/// The focal loss against a heatmap of Gaussians, whose cells that equal 1 are the objects.
///
/// With `p = clamp(input, eps, 1 - eps)` and `t = target`:
///
///     loss = -(t == 1 ? (1 - p)^alpha * log(p) : abs(1 - t)^beta * p^alpha * log(1 - p))
///
/// The mean divides by `max(1, count(t == 1))`.
///
/// Args:
///     input: Probabilities or logits, of any shape.
///     target: A floating heatmap of the input's shape.
///     alpha: The exponent that turns easy cells down, at least 0. Others than 2 are slower.
///     beta: The exponent that spares cells near an object, at least 0. Others than 4 are slower.
///     from_logits: Whether `p = sigmoid(input)`, with no clamp.
///     eps: The distance that probabilities keep from 0 and 1, in [0, 0.5].
///     normalizer: Replaces the divisor of the mean, such as by a count over several batches or
///         ranks. It has one element, gets no gradient, and counts as 1 if it is 0.
///     reduction: "mean", "sum" or "none".
///     expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
///         when accumulating over `k` batches. Forward then writes the gradients too, and the
///         inputs are read once. A wrong value only costs time.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of the input's shape.
///
/// Example:
///     auto result = lossops::gaussian_focal_loss(input, target);
LOSSOPS_API at::Tensor gaussian_focal_loss(
    const at::Tensor& input, const at::Tensor& target, double alpha = 2.0, double beta = 4.0,
    bool from_logits = false, double eps = 1e-6,
    const std::optional<at::Tensor>& normalizer = std::nullopt, std::string_view reduction = "mean",
    std::optional<double> expected_grad = std::nullopt);

/// The `k` highest local maxima of each image, best first.
///
/// A peak is a cell that equals the maximum of its `kernel` by `kernel` neighbourhood, so every
/// cell of a plateau is one. Ties go to the lowest class, row and column. A NaN is no peak.
///
/// Args:
///     heatmap: `[B, C, H, W]`.
///     k: The slots for each image.
///     kernel: The side of the neighbourhood. It is odd.
///     from_logits: Whether the scores are the sigmoid of the heatmap.
///
/// Returns:
///     `scores` in float32, `labels`, and `index`, which is `y * W + x`, each `[B, k]`. Slots
///     beyond the last peak have score 0, label -1 and index -1. None has a gradient.
///
/// Example:
///     auto results = lossops::heatmap_peaks(heatmap);
LOSSOPS_API std::tuple<at::Tensor, at::Tensor, at::Tensor> heatmap_peaks(const at::Tensor& heatmap,
                                                                         int64_t k = 100,
                                                                         int64_t kernel = 3,
                                                                         bool from_logits = false);

/// A loss on distances: similar pairs should be close, and others a margin apart.
///
///     loss = (target != 1 ? max(margin - input, 0) : 0) + (target != -1 ? input : 0)
///
/// Args:
///     input: Distances, of any shape.
///     target: 1 for a similar pair and -1 for a dissimilar one. It broadcasts with `input`.
///     margin: The distance from which a dissimilar pair costs nothing.
///     reduction: "mean", "sum" or "none".
///     expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
///         when accumulating over `k` batches. Forward then writes the gradients too, and the
///         inputs are read once. A wrong value only costs time.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of the broadcast shape.
///
/// Example:
///     auto result = lossops::hinge_embedding_loss(input, target);
LOSSOPS_API at::Tensor hinge_embedding_loss(const at::Tensor& input, const at::Tensor& target,
                                            double margin = 1.0,
                                            std::string_view reduction = "mean",
                                            std::optional<double> expected_grad = std::nullopt);

/// The L1 loss of a regression map, read only at the cells that hold objects.
///
/// With `index[b, k] = y * W + x`:
///
///     loss[b, k, c] = weight[b, k, c] * abs(input[b, c, y, x] - target[b, k, c])
///
/// The mean divides by `max(1, count(index >= 0))`.
///
/// Args:
///     input: The regression map, `[B, C, H, W]`.
///     index: `[B, K]`: each object's cell, or -1 in an empty slot. Slots may share a cell.
///     target: `[B, K, C]`.
///     weight: `[B, K]`, or three dimensions that broadcast to `[B, K, C]`. It may be bool. An
///         element of weight 0 adds nothing, but its slot stays in the divisor.
///     normalizer: Replaces the divisor of the mean, such as by a count over several batches or
///         ranks. It has one element, gets no gradient, and counts as 1 if it is 0.
///     reduction: "mean", "sum" or "none".
///
/// Returns:
///     A scalar, or with reduction "none" `[B, K, C]`.
///
/// Example:
///     auto result = lossops::indexed_l1_loss(input, index, target);
LOSSOPS_API at::Tensor indexed_l1_loss(const at::Tensor& input, const at::Tensor& index,
                                       const at::Tensor& target,
                                       const std::optional<at::Tensor>& weight = std::nullopt,
                                       const std::optional<at::Tensor>& normalizer = std::nullopt,
                                       std::string_view reduction = "mean");

/// The loss of CLIP and of sentence embeddings: each query must pick out its own key.
///
///     z    = normalize(query) @ normalize(keys).T / temperature
///     loss = cross_entropy(z, arange(N))
///
/// The similarities are made a chunk of queries at a time, so memory does not grow with `N * M`.
///
/// Args:
///     query: `[N, D]`.
///     keys: `[M, D]` with `M >= N`, of the query's type. Key `i` is the positive of query `i`, and
///         all others are its negatives. Beside a half query they may be float32.
///     temperature: The similarities are divided by this. It is above 0.
///     scale: One element that replaces `1 / temperature`, and gets a gradient. For CLIP it is
///         `logit_scale.exp()`.
///     symmetric: Whether row `i`'s loss is the mean of that of query `i` and that of key `i`
///         against the `N` queries.
///     normalize: Whether to use unit vectors, which are rounded to the query's type. A zero vector
///         stays 0.
///     key_ids: Integers, `[M]`. Query `i` and key `j != i` do not meet if `key_ids[j] ==
///         key_ids[i]`.
///     reduction: "mean", "sum" or "none".
///     chunk_size: The most rows whose logits exist at a time. By default memory is bounded.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of shape `[N]`.
///
/// Example:
///     auto result = lossops::info_nce_loss(query, keys);
LOSSOPS_API at::Tensor info_nce_loss(const at::Tensor& query, const at::Tensor& keys,
                                     double temperature = 0.05,
                                     const std::optional<at::Tensor>& scale = std::nullopt,
                                     bool symmetric = false, bool normalize = true,
                                     const std::optional<at::Tensor>& key_ids = std::nullopt,
                                     std::string_view reduction = "mean",
                                     std::optional<int64_t> chunk_size = std::nullopt);

/// A linear head and its cross-entropy, by chunks of logits in float32.
///
///     z    = logit_scale * (input @ linear_weight.T + linear_bias)
///     z    = softcap * tanh(z / softcap), if softcap is given
///     loss = poly_loss(z, target, epsilon, weight, ...) + z_loss * logsumexp(z)^2
///
/// The mean divides by the sum of `weight[label]` over the labels that count.
///
/// Args:
///     input: Hidden states, `[..., H]`.
///     linear_weight: The head's weight, `[V, H]`, of the input's type. Beside a half input it may
///         be float32, as under autocast, and then its gradient is never rounded to half.
///     target: Labels, `[...]`. Nothing is shifted.
///     linear_bias: The head's bias, `[V]`. A class whose bias is -inf is masked.
///     weight: The weight of each class, `[V]`, or 1 if it is left out. It gets no gradient.
///     reduction: "mean", "sum" or "none".
///     ignore_index: A label that does not count.
///     label_smoothing: The share of the target that is spread evenly over the classes, in [0, 1].
///     epsilon: The factor of the Poly-1 term. With 0 the loss is cross-entropy.
///     z_loss: The factor of the squared logsumexp of each row that counts, at least 0.
///     logit_scale: The factor of the logits, before any soft cap. It is above 0.
///     softcap: The bound of the logits' magnitude, above 0.
///     normalizer: Replaces the divisor of the mean, such as by a count over several batches or
///         ranks. It has one element, gets no gradient, and counts as 1 if it is 0.
///     chunk_size: The most rows whose logits exist at a time. By default memory is bounded.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of the target's shape.
///
/// Example:
///     auto result = lossops::linear_cross_entropy(input, linear_weight, target);
LOSSOPS_API at::Tensor linear_cross_entropy(
    const at::Tensor& input, const at::Tensor& linear_weight, const at::Tensor& target,
    const std::optional<at::Tensor>& linear_bias = std::nullopt,
    const std::optional<at::Tensor>& weight = std::nullopt, std::string_view reduction = "mean",
    int64_t ignore_index = -100, double label_smoothing = 0.0, double epsilon = 0.0,
    double z_loss = 0.0, double logit_scale = 1.0, std::optional<double> softcap = std::nullopt,
    const std::optional<at::Tensor>& normalizer = std::nullopt,
    std::optional<int64_t> chunk_size = std::nullopt);

/// Each label's log-probability under a linear head, by chunks of logits in float32.
///
///     z = logit_scale * (input @ linear_weight.T + linear_bias)
///     z = softcap * tanh(z / softcap), if softcap is given
///     p = softmax(z / temperature)
///
/// Preference and policy losses are a few lines of PyTorch on these results.
///
/// Args:
///     input: Hidden states, `[..., H]`.
///     linear_weight: The head's weight, `[V, H]`, of the input's type. Beside a half input it may
///         be float32, as under autocast, and then its gradient is never rounded to half.
///     target: Labels, `[...]`. Nothing is shifted.
///     linear_bias: The head's bias, `[V]`. A class whose bias is -inf is masked.
///     temperature: The logits are divided by this last. It is above 0.
///     logit_scale: The factor of the logits, before any soft cap. It is above 0.
///     softcap: The bound of the logits' magnitude, above 0.
///     ignore_index: A label whose row gives 0, 0, 0 and false.
///     chunk_size: The most rows whose logits exist at a time. By default memory is bounded.
///
/// Returns:
///     `log_prob`, `entropy` and `logsumexp`, which are differentiable, and `is_top1`, which says
///     whether no logit is above the label's. Each has the target's shape.
///
/// Example:
///     auto results = lossops::linear_log_probs(input, linear_weight, target);
LOSSOPS_API std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> linear_log_probs(
    const at::Tensor& input, const at::Tensor& linear_weight, const at::Tensor& target,
    const std::optional<at::Tensor>& linear_bias = std::nullopt, double temperature = 1.0,
    double logit_scale = 1.0, std::optional<double> softcap = std::nullopt,
    int64_t ignore_index = -100, std::optional<int64_t> chunk_size = std::nullopt);

/// Each label's log-probability under logits whose classes are last, with no softmax stored.
///
///     z = softcap * tanh(input / softcap), if softcap is given, and otherwise input
///     p = softmax(z / temperature)
///
/// Preference and policy losses are a few lines of PyTorch on these results.
///
/// Args:
///     input: Logits, `[..., V]`. A class whose logit is -inf is masked.
///     target: Labels, `[...]`. Nothing is shifted.
///     temperature: The logits are divided by this last. It is above 0.
///     softcap: The bound of the logits' magnitude, above 0.
///     ignore_index: A label whose row gives 0, 0, 0 and false.
///
/// Returns:
///     `log_prob`, `entropy` and `logsumexp`, which are differentiable, and `is_top1`, which says
///     whether no logit is above the label's. Each has the target's shape.
///
/// Example:
///     auto results = lossops::log_probs(input, target);
LOSSOPS_API std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> log_probs(
    const at::Tensor& input, const at::Tensor& target, double temperature = 1.0,
    std::optional<double> softcap = std::nullopt, int64_t ignore_index = -100);

/// The pairwise logistic loss of RankNet, BPR and reward models.
///
///     loss = softplus(-target * (input1 - input2) + margin)
///
/// All four tensors broadcast, and the result is stored only if the reduction is "none".
///
/// Args:
///     input1: Scores, of any shape.
///     input2: The scores to compare them with.
///     target: 1 or true where `input1` should rank higher, and -1 or false where `input2` should.
///         It is 1 if it is left out.
///     margin: The lead that is asked of each pair, and 0 if it is left out.
///     reduction: "mean", "sum" or "none".
///     expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
///         when accumulating over `k` batches. Forward then writes the gradients too, and the
///         inputs are read once. A wrong value only costs time.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of the broadcast shape.
///
/// Example:
///     auto result = lossops::logistic_ranking_loss(input1, input2);
LOSSOPS_API at::Tensor logistic_ranking_loss(const at::Tensor& input1, const at::Tensor& input2,
                                             const std::optional<at::Tensor>& target = std::nullopt,
                                             const std::optional<at::Tensor>& margin = std::nullopt,
                                             std::string_view reduction = "mean",
                                             std::optional<double> expected_grad = std::nullopt);

/// A hinge on the difference of two scores, one of which should rank higher.
///
///     loss = max(-target * (input1 - input2) + margin, 0)
///
/// The three tensors have the same number of dimensions, and broadcast. All pairs of `[N, 1]` and
/// `[1, M]` take O(N + M) memory, unless the reduction is "none".
///
/// Args:
///     input1: Scores, of any shape.
///     input2: The scores to compare them with.
///     target: 1 where `input1` should rank higher, and -1 where `input2` should.
///     margin: The lead from which a pair costs nothing.
///     reduction: "mean", "sum" or "none".
///     expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
///         when accumulating over `k` batches. Forward then writes the gradients too, and the
///         inputs are read once. A wrong value only costs time.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of the broadcast shape.
///
/// Example:
///     auto result = lossops::margin_ranking_loss(input1, input2, target);
LOSSOPS_API at::Tensor margin_ranking_loss(const at::Tensor& input1, const at::Tensor& input2,
                                           const at::Tensor& target, double margin = 0.0,
                                           std::string_view reduction = "mean",
                                           std::optional<double> expected_grad = std::nullopt);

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
/// Args:
///     input: Logits, of any shape.
///     target: Of the input's shape, in [0, 1]. It has any real type, or bool.
///     epsilon: The factor of the Poly-1 term. With 0 the loss is the plain focal loss.
///     alpha: The weight of the positive class. A negative one makes `alpha_t` 1.
///     gamma: The exponent that turns easy elements down. Others than 2 are slower.
///     reduction: "mean", "sum" or "none".
///     expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
///         when accumulating over `k` batches. Forward then writes the gradients too, and the
///         inputs are read once. A wrong value only costs time.
///     weight: It broadcasts to `input`, and may be bool. An element of weight 0 adds nothing,
///         whatever its target holds.
///     normalizer: Replaces the divisor of the mean, such as by a count over several batches or
///         ranks. It has one element, gets no gradient, and counts as 1 if it is 0.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of the input's shape.
///
/// Example:
///     auto result = lossops::poly_focal_loss(input, target);
LOSSOPS_API at::Tensor poly_focal_loss(const at::Tensor& input, const at::Tensor& target,
                                       double epsilon = 1.0, double alpha = 0.25,
                                       double gamma = 2.0, std::string_view reduction = "mean",
                                       std::optional<double> expected_grad = std::nullopt,
                                       const std::optional<at::Tensor>& weight = std::nullopt,
                                       const std::optional<at::Tensor>& normalizer = std::nullopt);

/// Poly-1 (Leng et al., 2022): cross-entropy plus `epsilon * (1 - p_target)`.
///
/// With `p = softmax(input)` over the classes, and `q` the target distribution after smoothing:
///
///     loss = sum over c of weight[c] * q[c] * (-log(p[c]) + epsilon * (1 - p[c]))
///
/// The mean divides by the sum of `weight[label]` over the labels that count, or for probabilities
/// by the number of positions.
///
/// Args:
///     input: Logits: `[C]`, `[N, C]` or `[N, C, d1, ...]`.
///     target: Labels, of the input's shape without `C`, or probabilities, of the input's shape.
///     epsilon: The factor of the Poly-1 term. With 0 the loss is cross-entropy.
///     weight: The weight of each class, `[C]`, or 1 if it is left out.
///     ignore_index: A label that does not count. It must be negative with probabilities.
///     reduction: "mean", "sum" or "none".
///     label_smoothing: The share of the target that is spread evenly over the classes, in [0, 1].
///     expected_grad: The gradient that will reach the loss: 1.0 before `loss.backward()`, or `1/k`
///         when accumulating over `k` batches. Forward then writes the gradients too, and the
///         inputs are read once. A wrong value only costs time.
///     normalizer: Replaces the divisor of the mean, such as by a count over several batches or
///         ranks. It has one element, gets no gradient, and counts as 1 if it is 0.
///
/// Returns:
///     A scalar, or with reduction "none" a tensor of the input's shape without `C`.
///
/// Example:
///     auto result = lossops::poly_loss(input, target);
LOSSOPS_API at::Tensor poly_loss(const at::Tensor& input, const at::Tensor& target,
                                 double epsilon = 1.0,
                                 const std::optional<at::Tensor>& weight = std::nullopt,
                                 int64_t ignore_index = -100, std::string_view reduction = "mean",
                                 double label_smoothing = 0.0,
                                 std::optional<double> expected_grad = std::nullopt,
                                 const std::optional<at::Tensor>& normalizer = std::nullopt);

/// The sums that overlap losses are made of, and the cross-entropy, in one read of the logits.
///
/// With `p = softmax(input, 1)`, and sums over the positions of an image that are not ignored:
///
///     intersection[b, c] = sum of p[c] where the label is c
///     predicted[b, c]    = sum of p[c]
///     labelled[b, c]     = count of the label c
///
/// Args:
///     input: Logits, `[B, C, d1, ...]`, with at least 2 classes.
///     target: Labels, `[B, d1, ...]` or `[B, 1, d1, ...]`, as integers or whole floating numbers.
///     weight: The weight of each class in the cross-entropy, `[C]`. It gets no gradient.
///     ignore_index: A label whose positions add to nothing.
///
/// Returns:
///     The three sums, of which `labelled` is int64, and `cross_entropy`, the mean as in
///     `F.cross_entropy`, or 0 if no position counts.
///
/// Example:
///     auto results = lossops::segmentation_sums(input, target);
LOSSOPS_API std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> segmentation_sums(
    const at::Tensor& input, const at::Tensor& target,
    const std::optional<at::Tensor>& weight = std::nullopt, int64_t ignore_index = -100);

/// The triplet loss: an anchor should be nearer to its positive than to its negative.
///
///     d(x, y) = norm(x - y + eps, p) over the last dimension
///     loss    = max(d(anchor, positive) - d(anchor, negative) + margin, 0)
///
/// The inputs have the same number of dimensions, and each pair broadcasts on its own.
///
/// Args:
///     anchor: Embeddings, `[..., D]`.
///     positive: `[..., D]`, of the anchor's class.
///     negative: `[..., D]`, of another class.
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
/// Returns:
///     A scalar, or with reduction "none" one loss for each triplet, `[...]`.
///
/// Example:
///     auto result = lossops::triplet_margin_loss(anchor, positive, negative);
LOSSOPS_API at::Tensor triplet_margin_loss(const at::Tensor& anchor, const at::Tensor& positive,
                                           const at::Tensor& negative, double margin = 1.0,
                                           double p = 2.0, double eps = 1e-6, bool swap = false,
                                           std::string_view reduction = "mean",
                                           std::optional<double> expected_grad = std::nullopt);

}  // namespace lossops
