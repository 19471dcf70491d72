// Written by scripts/generate_wrappers.py from the schemas in ops/. Edit those, not this file.
#include "lossops/functional.h"

#include <ATen/core/dispatch/Dispatcher.h>

namespace lossops {
namespace {

// Calls the operator `name`, whose C++ signature is that of `Function`.
template <auto& Function, class... Args>
auto dispatch(const char* name, Args&&... args) {
  static const auto handle = c10::Dispatcher::singleton()
                                 .findSchemaOrThrow(name, "")
                                 .typed<std::remove_reference_t<decltype(Function)>>();
  return handle.call(std::forward<Args>(args)...);
}

}  // namespace

at::Tensor batch_triplet_loss(const at::Tensor& embeddings, const at::Tensor& labels, double margin,
                              std::string_view mining, std::string_view distance, bool soft,
                              const std::optional<at::Tensor>& ref_embeddings,
                              const std::optional<at::Tensor>& ref_labels, int64_t ref_offset) {
  return dispatch<batch_triplet_loss>("lossops::batch_triplet_loss", embeddings, labels, margin,
                                      mining, distance, soft, ref_embeddings, ref_labels,
                                      ref_offset);
}

at::Tensor binary_cross_entropy_with_logits(const at::Tensor& input, const at::Tensor& target,
                                            const std::optional<at::Tensor>& weight,
                                            std::string_view reduction,
                                            const std::optional<at::Tensor>& pos_weight,
                                            std::optional<double> expected_grad) {
  return dispatch<binary_cross_entropy_with_logits>("lossops::binary_cross_entropy_with_logits",
                                                    input, target, weight, reduction, pos_weight,
                                                    expected_grad);
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> centernet_box_loss(
    const at::Tensor& logits, const at::Tensor& pred_wh, const at::Tensor& pred_reg,
    const at::Tensor& boxes, const at::Tensor& labels, double min_overlap, int64_t min_radius,
    std::string_view radius_rule, const std::optional<at::Tensor>& normalizer, double stride) {
  return dispatch<centernet_box_loss>("lossops::centernet_box_loss", logits, pred_wh, pred_reg,
                                      boxes, labels, min_overlap, min_radius, radius_rule,
                                      normalizer, stride);
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> centernet_decode(const at::Tensor& heatmap,
                                                                const at::Tensor& pred_wh,
                                                                const at::Tensor& pred_reg,
                                                                int64_t k, int64_t kernel,
                                                                bool from_logits, double stride) {
  return dispatch<centernet_decode>("lossops::centernet_decode", heatmap, pred_wh, pred_reg, k,
                                    kernel, from_logits, stride);
}

at::Tensor centernet_loss(const at::Tensor& pred_hm, const at::Tensor& gt_hm,
                          const at::Tensor& pred_wh, const at::Tensor& gt_wh,
                          const at::Tensor& pred_reg, const at::Tensor& gt_reg,
                          const at::Tensor& mask, double wh_weight, double reg_weight,
                          bool from_logits, std::optional<double> expected_grad) {
  return dispatch<centernet_loss>("lossops::centernet_loss", pred_hm, gt_hm, pred_wh, gt_wh,
                                  pred_reg, gt_reg, mask, wh_weight, reg_weight, from_logits,
                                  expected_grad);
}

std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> centernet_targets(
    const at::Tensor& boxes, const at::Tensor& labels, c10::SymInt num_classes, c10::SymInt height,
    c10::SymInt width, double min_overlap, int64_t min_radius, std::string_view radius_rule,
    double stride) {
  return dispatch<centernet_targets>("lossops::centernet_targets", boxes, labels,
                                     std::move(num_classes), std::move(height), std::move(width),
                                     min_overlap, min_radius, radius_rule, stride);
}

at::Tensor contrastive_loss(const at::Tensor& input1, const at::Tensor& input2,
                            const at::Tensor& target, double margin, double eps, bool squared,
                            std::string_view reduction, std::optional<double> expected_grad) {
  return dispatch<contrastive_loss>("lossops::contrastive_loss", input1, input2, target, margin,
                                    eps, squared, reduction, expected_grad);
}

at::Tensor cross_entropy(const at::Tensor& input, const at::Tensor& target,
                         const std::optional<at::Tensor>& weight, int64_t ignore_index,
                         std::string_view reduction, double label_smoothing,
                         const std::optional<at::Tensor>& normalizer,
                         std::optional<double> expected_grad) {
  return dispatch<cross_entropy>("lossops::cross_entropy", input, target, weight, ignore_index,
                                 reduction, label_smoothing, normalizer, expected_grad);
}

std::tuple<at::Tensor, at::Tensor> dice_cross_entropy(const at::Tensor& input,
                                                      const at::Tensor& target,
                                                      const std::optional<at::Tensor>& weight,
                                                      int64_t ignore_index, bool include_background,
                                                      bool batch, double smooth, double alpha,
                                                      double beta) {
  return dispatch<dice_cross_entropy>("lossops::dice_cross_entropy", input, target, weight,
                                      ignore_index, include_background, batch, smooth, alpha, beta);
}

at::Tensor distillation_loss(const at::Tensor& input, const at::Tensor& teacher, double temperature,
                             double beta, const std::optional<at::Tensor>& mask,
                             const std::optional<at::Tensor>& normalizer,
                             std::string_view reduction, std::optional<double> expected_grad) {
  return dispatch<distillation_loss>("lossops::distillation_loss", input, teacher, temperature,
                                     beta, mask, normalizer, reduction, expected_grad);
}

at::Tensor gaussian_focal_loss(const at::Tensor& input, const at::Tensor& target, double alpha,
                               double beta, bool from_logits, double eps,
                               const std::optional<at::Tensor>& normalizer,
                               std::string_view reduction, std::optional<double> expected_grad) {
  return dispatch<gaussian_focal_loss>("lossops::gaussian_focal_loss", input, target, alpha, beta,
                                       from_logits, eps, normalizer, reduction, expected_grad);
}

std::tuple<at::Tensor, at::Tensor, at::Tensor> heatmap_peaks(const at::Tensor& heatmap, int64_t k,
                                                             int64_t kernel, bool from_logits) {
  return dispatch<heatmap_peaks>("lossops::heatmap_peaks", heatmap, k, kernel, from_logits);
}

at::Tensor hinge_embedding_loss(const at::Tensor& input, const at::Tensor& target, double margin,
                                std::string_view reduction, std::optional<double> expected_grad) {
  return dispatch<hinge_embedding_loss>("lossops::hinge_embedding_loss", input, target, margin,
                                        reduction, expected_grad);
}

at::Tensor indexed_l1_loss(const at::Tensor& input, const at::Tensor& index,
                           const at::Tensor& target, const std::optional<at::Tensor>& weight,
                           const std::optional<at::Tensor>& normalizer,
                           std::string_view reduction) {
  return dispatch<indexed_l1_loss>("lossops::indexed_l1_loss", input, index, target, weight,
                                   normalizer, reduction);
}

at::Tensor info_nce_loss(const at::Tensor& query, const at::Tensor& keys, double temperature,
                         const std::optional<at::Tensor>& scale, bool symmetric, bool normalize,
                         const std::optional<at::Tensor>& key_ids, std::string_view reduction,
                         std::optional<int64_t> chunk_size) {
  return dispatch<info_nce_loss>("lossops::info_nce_loss", query, keys, temperature, scale,
                                 symmetric, normalize, key_ids, reduction, chunk_size);
}

at::Tensor linear_cross_entropy(const at::Tensor& input, const at::Tensor& linear_weight,
                                const at::Tensor& target,
                                const std::optional<at::Tensor>& linear_bias,
                                const std::optional<at::Tensor>& weight, std::string_view reduction,
                                int64_t ignore_index, double label_smoothing, double epsilon,
                                double z_loss, double logit_scale, std::optional<double> softcap,
                                const std::optional<at::Tensor>& normalizer,
                                std::optional<int64_t> chunk_size) {
  return dispatch<linear_cross_entropy>(
      "lossops::linear_cross_entropy", input, linear_weight, target, linear_bias, weight, reduction,
      ignore_index, label_smoothing, epsilon, z_loss, logit_scale, softcap, normalizer, chunk_size);
}

std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> linear_log_probs(
    const at::Tensor& input, const at::Tensor& linear_weight, const at::Tensor& target,
    const std::optional<at::Tensor>& linear_bias, double temperature, double logit_scale,
    std::optional<double> softcap, int64_t ignore_index, std::optional<int64_t> chunk_size) {
  return dispatch<linear_log_probs>("lossops::linear_log_probs", input, linear_weight, target,
                                    linear_bias, temperature, logit_scale, softcap, ignore_index,
                                    chunk_size);
}

std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> log_probs(const at::Tensor& input,
                                                                     const at::Tensor& target,
                                                                     double temperature,
                                                                     std::optional<double> softcap,
                                                                     int64_t ignore_index) {
  return dispatch<log_probs>("lossops::log_probs", input, target, temperature, softcap,
                             ignore_index);
}

at::Tensor logistic_ranking_loss(const at::Tensor& input1, const at::Tensor& input2,
                                 const std::optional<at::Tensor>& target,
                                 const std::optional<at::Tensor>& margin,
                                 std::string_view reduction, std::optional<double> expected_grad) {
  return dispatch<logistic_ranking_loss>("lossops::logistic_ranking_loss", input1, input2, target,
                                         margin, reduction, expected_grad);
}

at::Tensor margin_ranking_loss(const at::Tensor& input1, const at::Tensor& input2,
                               const at::Tensor& target, double margin, std::string_view reduction,
                               std::optional<double> expected_grad) {
  return dispatch<margin_ranking_loss>("lossops::margin_ranking_loss", input1, input2, target,
                                       margin, reduction, expected_grad);
}

at::Tensor poly_focal_loss(const at::Tensor& input, const at::Tensor& target, double epsilon,
                           double alpha, double gamma, std::string_view reduction,
                           std::optional<double> expected_grad,
                           const std::optional<at::Tensor>& weight,
                           const std::optional<at::Tensor>& normalizer) {
  return dispatch<poly_focal_loss>("lossops::poly_focal_loss", input, target, epsilon, alpha, gamma,
                                   reduction, expected_grad, weight, normalizer);
}

at::Tensor poly_loss(const at::Tensor& input, const at::Tensor& target, double epsilon,
                     const std::optional<at::Tensor>& weight, int64_t ignore_index,
                     std::string_view reduction, double label_smoothing,
                     std::optional<double> expected_grad,
                     const std::optional<at::Tensor>& normalizer) {
  return dispatch<poly_loss>("lossops::poly_loss", input, target, epsilon, weight, ignore_index,
                             reduction, label_smoothing, expected_grad, normalizer);
}

std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> segmentation_sums(
    const at::Tensor& input, const at::Tensor& target, const std::optional<at::Tensor>& weight,
    int64_t ignore_index) {
  return dispatch<segmentation_sums>("lossops::segmentation_sums", input, target, weight,
                                     ignore_index);
}

at::Tensor triplet_margin_loss(const at::Tensor& anchor, const at::Tensor& positive,
                               const at::Tensor& negative, double margin, double p, double eps,
                               bool swap, std::string_view reduction,
                               std::optional<double> expected_grad) {
  return dispatch<triplet_margin_loss>("lossops::triplet_margin_loss", anchor, positive, negative,
                                       margin, p, eps, swap, reduction, expected_grad);
}

}  // namespace lossops
