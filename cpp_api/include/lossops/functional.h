// The operators as functions. Each takes the arguments of the operator of the same name, and goes
// through the dispatcher, so autograd, autocast and tracing apply. See docs/operators.md.
//
// `expected_grad` is the gradient that will reach the loss: 1.0 before `loss.backward()`. Forward
// then writes the gradients too, and the inputs are read once. A wrong value only costs time.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>

#define LOSSOPS_API __attribute__((visibility("default")))

namespace lossops {

/// `max(d(anchor, positive) - d(anchor, negative) + margin, 0)`, with `d` the `p`-norm distance.
LOSSOPS_API at::Tensor triplet_margin_loss(const at::Tensor& anchor, const at::Tensor& positive,
                                           const at::Tensor& negative, double margin = 1.0,
                                           double p = 2.0, double eps = 1e-6, bool swap = false,
                                           std::string_view reduction = "mean",
                                           std::optional<double> expected_grad = std::nullopt);

/// `max(-target * (input1 - input2) + margin, 0)`.
LOSSOPS_API at::Tensor margin_ranking_loss(const at::Tensor& input1, const at::Tensor& input2,
                                           const at::Tensor& target, double margin = 0.0,
                                           std::string_view reduction = "mean",
                                           std::optional<double> expected_grad = std::nullopt);

/// `input` where `target` is 1, and `max(margin - input, 0)` where it is -1.
LOSSOPS_API at::Tensor hinge_embedding_loss(const at::Tensor& input, const at::Tensor& target,
                                            double margin = 1.0,
                                            std::string_view reduction = "mean",
                                            std::optional<double> expected_grad = std::nullopt);

/// Poly-1: cross-entropy plus `epsilon * (1 - p_target)`.
LOSSOPS_API at::Tensor poly_loss(const at::Tensor& input, const at::Tensor& target,
                                 double epsilon = 1.0,
                                 const std::optional<at::Tensor>& weight = std::nullopt,
                                 int64_t ignore_index = -100, std::string_view reduction = "mean",
                                 double label_smoothing = 0.0,
                                 std::optional<double> expected_grad = std::nullopt,
                                 const std::optional<at::Tensor>& normalizer = std::nullopt);

/// CenterNet's focal heatmap loss plus masked L1 size and offset losses, for each object.
LOSSOPS_API at::Tensor centernet_loss(const at::Tensor& pred_hm, const at::Tensor& gt_hm,
                                      const at::Tensor& pred_wh, const at::Tensor& gt_wh,
                                      const at::Tensor& pred_reg, const at::Tensor& gt_reg,
                                      const at::Tensor& mask, double wh_weight = 0.1,
                                      double reg_weight = 1.0, bool from_logits = false,
                                      std::optional<double> expected_grad = std::nullopt);

/// `hinge_embedding_loss` of the Euclidean distance between two rows, in one pass.
LOSSOPS_API at::Tensor contrastive_loss(const at::Tensor& input1, const at::Tensor& input2,
                                        const at::Tensor& target, double margin = 1.0,
                                        double eps = 1e-6, bool squared = false,
                                        std::string_view reduction = "mean",
                                        std::optional<double> expected_grad = std::nullopt);

/// `softplus(-target * (input1 - input2) + margin)`. No `target` means 1, and no `margin` 0.
LOSSOPS_API at::Tensor logistic_ranking_loss(const at::Tensor& input1, const at::Tensor& input2,
                                             const std::optional<at::Tensor>& target = std::nullopt,
                                             const std::optional<at::Tensor>& margin = std::nullopt,
                                             std::string_view reduction = "mean",
                                             std::optional<double> expected_grad = std::nullopt);

/// The triplet loss over triplets mined from the labels of a batch. See docs/embeddings.md.
LOSSOPS_API at::Tensor batch_triplet_loss(
    const at::Tensor& embeddings, const at::Tensor& labels, double margin = 1.0,
    std::string_view mining = "hard", std::string_view distance = "euclidean", bool soft = false,
    const std::optional<at::Tensor>& ref_embeddings = std::nullopt,
    const std::optional<at::Tensor>& ref_labels = std::nullopt, int64_t ref_offset = -1);

/// The focal loss against a heatmap of Gaussians, for each object. See docs/detection.md.
LOSSOPS_API at::Tensor gaussian_focal_loss(
    const at::Tensor& input, const at::Tensor& target, double alpha = 2.0, double beta = 4.0,
    bool from_logits = false, double eps = 1e-6,
    const std::optional<at::Tensor>& normalizer = std::nullopt, std::string_view reduction = "mean",
    std::optional<double> expected_grad = std::nullopt);

/// `weight * |input - target|`, with `input` read at the cells that `index` names.
LOSSOPS_API at::Tensor indexed_l1_loss(const at::Tensor& input, const at::Tensor& index,
                                       const at::Tensor& target,
                                       const std::optional<at::Tensor>& weight = std::nullopt,
                                       const std::optional<at::Tensor>& normalizer = std::nullopt,
                                       std::string_view reduction = "mean");

/// The sigmoid focal loss plus `alpha_t * epsilon * (1 - p_t)^(gamma + 1)`.
LOSSOPS_API at::Tensor poly_focal_loss(const at::Tensor& input, const at::Tensor& target,
                                       double epsilon = 1.0, double alpha = 0.25,
                                       double gamma = 2.0, std::string_view reduction = "mean",
                                       std::optional<double> expected_grad = std::nullopt,
                                       const std::optional<at::Tensor>& weight = std::nullopt,
                                       const std::optional<at::Tensor>& normalizer = std::nullopt);

/// CenterNet's heatmap, and each box's cell index, size and offset.
LOSSOPS_API std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> centernet_targets(
    const at::Tensor& boxes, const at::Tensor& labels, c10::SymInt num_classes, c10::SymInt height,
    c10::SymInt width, double min_overlap = 0.7, int64_t min_radius = 0,
    std::string_view radius_rule = "original", double stride = 1.0);

/// CenterNet's focal, size and offset terms, straight from boxes: no target heatmap is stored.
LOSSOPS_API std::tuple<at::Tensor, at::Tensor, at::Tensor> centernet_box_loss(
    const at::Tensor& logits, const at::Tensor& pred_wh, const at::Tensor& pred_reg,
    const at::Tensor& boxes, const at::Tensor& labels, double min_overlap = 0.7,
    int64_t min_radius = 0, std::string_view radius_rule = "original",
    const std::optional<at::Tensor>& normalizer = std::nullopt, double stride = 1.0);

/// The scores, labels and cell indices of each image's `k` highest local maxima.
LOSSOPS_API std::tuple<at::Tensor, at::Tensor, at::Tensor> heatmap_peaks(const at::Tensor& heatmap,
                                                                         int64_t k = 100,
                                                                         int64_t kernel = 3,
                                                                         bool from_logits = false);

/// The boxes, scores and labels of each image's `k` highest local maxima.
LOSSOPS_API std::tuple<at::Tensor, at::Tensor, at::Tensor> centernet_decode(
    const at::Tensor& heatmap, const at::Tensor& pred_wh, const at::Tensor& pred_reg,
    int64_t k = 100, int64_t kernel = 3, bool from_logits = false, double stride = 1.0);

}  // namespace lossops
