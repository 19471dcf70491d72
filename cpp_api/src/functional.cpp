#include "lossops/functional.h"

#include <ATen/core/dispatch/Dispatcher.h>

namespace lossops {
namespace {

// Calls the operator `name`, whose C++ signature is that of `Function`.
template <auto& Function, class... Args>
at::Tensor dispatch(const char* name, const Args&... args) {
  static const auto handle = c10::Dispatcher::singleton()
                                 .findSchemaOrThrow(name, "")
                                 .typed<std::remove_reference_t<decltype(Function)>>();
  return handle.call(args...);
}

}  // namespace

at::Tensor triplet_margin_loss(const at::Tensor& anchor, const at::Tensor& positive,
                               const at::Tensor& negative, double margin, double p, double eps,
                               bool swap, std::string_view reduction,
                               std::optional<double> expected_grad) {
  return dispatch<triplet_margin_loss>("lossops::triplet_margin_loss", anchor, positive, negative,
                                       margin, p, eps, swap, reduction, expected_grad);
}

at::Tensor margin_ranking_loss(const at::Tensor& input1, const at::Tensor& input2,
                               const at::Tensor& target, double margin, std::string_view reduction,
                               std::optional<double> expected_grad) {
  return dispatch<margin_ranking_loss>("lossops::margin_ranking_loss", input1, input2, target,
                                       margin, reduction, expected_grad);
}

at::Tensor hinge_embedding_loss(const at::Tensor& input, const at::Tensor& target, double margin,
                                std::string_view reduction, std::optional<double> expected_grad) {
  return dispatch<hinge_embedding_loss>("lossops::hinge_embedding_loss", input, target, margin,
                                        reduction, expected_grad);
}

at::Tensor poly_loss(const at::Tensor& input, const at::Tensor& target, double epsilon,
                     const std::optional<at::Tensor>& weight, int64_t ignore_index,
                     std::string_view reduction, double label_smoothing,
                     std::optional<double> expected_grad) {
  return dispatch<poly_loss>("lossops::poly_loss", input, target, epsilon, weight, ignore_index,
                             reduction, label_smoothing, expected_grad);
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

}  // namespace lossops
