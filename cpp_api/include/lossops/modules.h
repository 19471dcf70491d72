// The losses as torch::nn modules, which hold the options of the functions in functional.h:
//
//   lossops::PolyLoss criterion(lossops::PolyLossOptions().epsilon(2.0).reduction("sum"));
//   criterion(logits, labels).backward();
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

inline torch::nn::AnyValue no_tensor() { return torch::nn::AnyValue(std::optional<at::Tensor>()); }

}  // namespace detail

struct TripletMarginLossOptions {
  TORCH_ARG(double, margin) = 1.0;
  TORCH_ARG(double, p) = 2.0;
  TORCH_ARG(double, eps) = 1e-6;
  TORCH_ARG(bool, swap) = false;
  TORCH_ARG(std::string, reduction) = "mean";
  TORCH_ARG(std::optional<double>, expected_grad);
};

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

struct MarginRankingLossOptions {
  TORCH_ARG(double, margin) = 0.0;
  TORCH_ARG(std::string, reduction) = "mean";
  TORCH_ARG(std::optional<double>, expected_grad);
};

struct MarginRankingLossImpl : detail::LossModule<MarginRankingLossImpl, MarginRankingLossOptions> {
  using LossModule::LossModule;

  at::Tensor forward(const at::Tensor& input1, const at::Tensor& input2, const at::Tensor& target) {
    return lossops::margin_ranking_loss(input1, input2, target, options.margin(),
                                        options.reduction(), options.expected_grad());
  }
};
TORCH_MODULE(MarginRankingLoss);

struct HingeEmbeddingLossOptions {
  TORCH_ARG(double, margin) = 1.0;
  TORCH_ARG(std::string, reduction) = "mean";
  TORCH_ARG(std::optional<double>, expected_grad);
};

struct HingeEmbeddingLossImpl
    : detail::LossModule<HingeEmbeddingLossImpl, HingeEmbeddingLossOptions> {
  using LossModule::LossModule;

  at::Tensor forward(const at::Tensor& input, const at::Tensor& target) {
    return lossops::hinge_embedding_loss(input, target, options.margin(), options.reduction(),
                                         options.expected_grad());
  }
};
TORCH_MODULE(HingeEmbeddingLoss);

struct PolyLossOptions {
  TORCH_ARG(double, epsilon) = 1.0;
  TORCH_ARG(at::Tensor, weight);
  TORCH_ARG(int64_t, ignore_index) = -100;
  TORCH_ARG(std::string, reduction) = "mean";
  TORCH_ARG(double, label_smoothing) = 0.0;
  TORCH_ARG(std::optional<double>, expected_grad);
};

struct PolyLossImpl : detail::LossModule<PolyLossImpl, PolyLossOptions> {
  explicit PolyLossImpl(PolyLossOptions initial_options = {})
      : LossModule(std::move(initial_options)) {
    PolyLossImpl::reset();
  }

  void reset() override {
    // A copy, because clone() and to() rewrite a buffer in place.
    weight = register_buffer(
        "weight", options.weight().defined() ? options.weight().detach().clone() : at::Tensor());
  }

  at::Tensor forward(const at::Tensor& input, const at::Tensor& target,
                     const std::optional<at::Tensor>& normalizer = std::nullopt) {
    return lossops::poly_loss(input, target, options.epsilon(),
                              weight.defined() ? std::optional(weight) : std::nullopt,
                              options.ignore_index(), options.reduction(),
                              options.label_smoothing(), options.expected_grad(), normalizer);
  }

  /// A buffer, so it moves with the module. Undefined if the classes have no weights.
  at::Tensor weight;

 protected:
  // With this, torch::nn::AnyModule may leave the optional tensor out too.
  FORWARD_HAS_DEFAULT_ARGS({2, detail::no_tensor()})
};
TORCH_MODULE(PolyLoss);

struct CenterNetLossOptions {
  TORCH_ARG(double, wh_weight) = 0.1;
  TORCH_ARG(double, reg_weight) = 1.0;
  TORCH_ARG(bool, from_logits) = false;
  TORCH_ARG(std::optional<double>, expected_grad);
};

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

struct ContrastiveLossImpl : detail::LossModule<ContrastiveLossImpl, ContrastiveLossOptions> {
  using LossModule::LossModule;

  at::Tensor forward(const at::Tensor& input1, const at::Tensor& input2, const at::Tensor& target) {
    return lossops::contrastive_loss(input1, input2, target, options.margin(), options.eps(),
                                     options.squared(), options.reduction(),
                                     options.expected_grad());
  }
};
TORCH_MODULE(ContrastiveLoss);

struct LogisticRankingLossOptions {
  TORCH_ARG(std::string, reduction) = "mean";
  TORCH_ARG(std::optional<double>, expected_grad);
};

struct LogisticRankingLossImpl
    : detail::LossModule<LogisticRankingLossImpl, LogisticRankingLossOptions> {
  using LossModule::LossModule;

  at::Tensor forward(const at::Tensor& input1, const at::Tensor& input2,
                     const std::optional<at::Tensor>& target = std::nullopt,
                     const std::optional<at::Tensor>& margin = std::nullopt) {
    return lossops::logistic_ranking_loss(input1, input2, target, margin, options.reduction(),
                                          options.expected_grad());
  }
};
TORCH_MODULE(LogisticRankingLoss);

struct BatchTripletLossOptions {
  TORCH_ARG(double, margin) = 1.0;
  TORCH_ARG(std::string, mining) = "hard";
  TORCH_ARG(std::string, distance) = "euclidean";
  TORCH_ARG(bool, soft) = false;
};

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
};
TORCH_MODULE(BatchTripletLoss);

struct GaussianFocalLossOptions {
  TORCH_ARG(double, alpha) = 2.0;
  TORCH_ARG(double, beta) = 4.0;
  TORCH_ARG(bool, from_logits) = false;
  TORCH_ARG(double, eps) = 1e-6;
  TORCH_ARG(std::string, reduction) = "mean";
  TORCH_ARG(std::optional<double>, expected_grad);
};

struct GaussianFocalLossImpl : detail::LossModule<GaussianFocalLossImpl, GaussianFocalLossOptions> {
  using LossModule::LossModule;

  at::Tensor forward(const at::Tensor& input, const at::Tensor& target,
                     const std::optional<at::Tensor>& normalizer = std::nullopt) {
    return lossops::gaussian_focal_loss(input, target, options.alpha(), options.beta(),
                                        options.from_logits(), options.eps(), normalizer,
                                        options.reduction(), options.expected_grad());
  }
};
TORCH_MODULE(GaussianFocalLoss);

struct IndexedL1LossOptions {
  TORCH_ARG(std::string, reduction) = "mean";
};

struct IndexedL1LossImpl : detail::LossModule<IndexedL1LossImpl, IndexedL1LossOptions> {
  using LossModule::LossModule;

  at::Tensor forward(const at::Tensor& input, const at::Tensor& index, const at::Tensor& target,
                     const std::optional<at::Tensor>& weight = std::nullopt,
                     const std::optional<at::Tensor>& normalizer = std::nullopt) {
    return lossops::indexed_l1_loss(input, index, target, weight, normalizer, options.reduction());
  }
};
TORCH_MODULE(IndexedL1Loss);

struct PolyFocalLossOptions {
  TORCH_ARG(double, epsilon) = 1.0;
  TORCH_ARG(double, alpha) = 0.25;
  TORCH_ARG(double, gamma) = 2.0;
  TORCH_ARG(std::string, reduction) = "mean";
  TORCH_ARG(std::optional<double>, expected_grad);
};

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

struct CenterNetBoxLossOptions {
  TORCH_ARG(double, min_overlap) = 0.7;
  TORCH_ARG(int64_t, min_radius) = 0;
  TORCH_ARG(std::string, radius_rule) = "original";
  TORCH_ARG(double, stride) = 1.0;
};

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
};
TORCH_MODULE(CenterNetBoxLoss);

}  // namespace lossops
