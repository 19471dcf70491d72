// The losses as functions. Each takes the arguments of the operator of the same name, and goes
// through the dispatcher, so autograd, autocast and tracing apply. See docs/operators.md.
//
// `expected_grad` is the gradient that will reach the loss: 1.0 before `loss.backward()`. Forward
// then writes the gradients too, and the inputs are read once. A wrong value only costs time.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string_view>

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
                                 std::optional<double> expected_grad = std::nullopt);

/// CenterNet's focal heatmap loss plus masked L1 size and offset losses, for each object.
LOSSOPS_API at::Tensor centernet_loss(const at::Tensor& pred_hm, const at::Tensor& gt_hm,
                                      const at::Tensor& pred_wh, const at::Tensor& gt_wh,
                                      const at::Tensor& pred_reg, const at::Tensor& gt_reg,
                                      const at::Tensor& mask, double wh_weight = 0.1,
                                      double reg_weight = 1.0, bool from_logits = false,
                                      std::optional<double> expected_grad = std::nullopt);

}  // namespace lossops
