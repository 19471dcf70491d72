#include "operator_table.h"

#include <ATen/ATen.h>

#include "lossops/functional.h"
#include "lossops/modules.h"

namespace lossops::testing {
namespace {

constexpr int64_t kSum = at::Reduction::Sum;

at::Tensor signs(int64_t rows, int64_t width) { return at::randint(2, {rows, width}) * 2.0 - 1; }

Operator triplet_row() {
  const auto options =
      TripletMarginLossOptions().margin(0.7).p(1).eps(0.01).swap(true).reduction("sum");
  return {
      .name = "triplet_margin_loss",
      .make_inputs =
          [](int64_t rows, int64_t width) {
            return at::randn({3, rows, width}).unbind();
          },
      .predictions = {0, 1, 2},
      .default_function =
          [](const Tensors& x) { return lossops::triplet_margin_loss(x[0], x[1], x[2]); },
      .default_module = [](const Tensors& x) { return TripletMarginLoss()(x[0], x[1], x[2]); },
      .function =
          [](const Tensors& x, Hint hint) {
            return lossops::triplet_margin_loss(x[0], x[1], x[2], 0.7, 1, 0.01, true, "sum", hint);
          },
      .module =
          [=](const Tensors& x, Hint hint) {
            return TripletMarginLoss(with_hint(options, hint))(x[0], x[1], x[2]);
          },
      .reference =
          [](const Tensors& x) {
            return at::triplet_margin_loss(x[0], x[1], x[2], 0.7, 1, 0.01, true, kSum);
          },
  };
}

Operator ranking_row() {
  const auto options = MarginRankingLossOptions().margin(0.3).reduction("sum");
  return {
      .name = "margin_ranking_loss",
      .make_inputs =
          [](int64_t rows, int64_t width) {
            return Tensors{at::randn({rows, width}), at::randn({1, width}), signs(rows, width)};
          },
      .predictions = {0, 1},
      .default_function =
          [](const Tensors& x) { return lossops::margin_ranking_loss(x[0], x[1], x[2]); },
      .default_module = [](const Tensors& x) { return MarginRankingLoss()(x[0], x[1], x[2]); },
      .function =
          [](const Tensors& x, Hint hint) {
            return lossops::margin_ranking_loss(x[0], x[1], x[2], 0.3, "sum", hint);
          },
      .module =
          [=](const Tensors& x, Hint hint) {
            return MarginRankingLoss(with_hint(options, hint))(x[0], x[1], x[2]);
          },
      .reference =
          [](const Tensors& x) { return at::margin_ranking_loss(x[0], x[1], x[2], 0.3, kSum); },
  };
}

Operator hinge_row() {
  const auto options = HingeEmbeddingLossOptions().margin(0.6).reduction("none");
  return {
      .name = "hinge_embedding_loss",
      .make_inputs =
          [](int64_t rows, int64_t width) {
            return Tensors{at::rand({rows, width}), signs(rows, width)};
          },
      .predictions = {0},
      .default_function =
          [](const Tensors& x) { return lossops::hinge_embedding_loss(x[0], x[1]); },
      .default_module = [](const Tensors& x) { return HingeEmbeddingLoss()(x[0], x[1]); },
      .function =
          [](const Tensors& x, Hint hint) {
            return lossops::hinge_embedding_loss(x[0], x[1], 0.6, "none", hint);
          },
      .module = [=](const Tensors& x,
                    Hint hint) { return HingeEmbeddingLoss(with_hint(options, hint))(x[0], x[1]); },
      .reference =
          [](const Tensors& x) {
            return at::hinge_embedding_loss(x[0], x[1], 0.6, at::Reduction::None);
          },
  };
}

at::Tensor class_weights(const at::Tensor& logits) {
  return at::arange(1, logits.size(1) + 1, logits.options().dtype(at::kFloat));
}

at::Tensor poly_reference(const Tensors& x) {
  const int64_t classes = x[0].size(1);
  const at::Tensor log_p = x[0].log_softmax(1);
  const at::Tensor q =
      0.75 * at::one_hot(x[1], classes).to(at::kDouble) + 0.25 / static_cast<double>(classes);
  const at::Tensor terms = class_weights(x[0]) * q * (2 * (1 - log_p.exp()) - log_p);
  return (terms.sum(1) * (x[1] != 1)).sum();
}

Operator poly_row() {
  const auto options =
      PolyLossOptions().epsilon(2).ignore_index(1).reduction("sum").label_smoothing(0.25);
  return {
      .name = "poly_loss",
      .make_inputs =
          [](int64_t rows, int64_t width) {
            return Tensors{at::randn({rows, width}), at::randint(width, {rows}, at::kLong)};
          },
      .predictions = {0},
      .default_function = [](const Tensors& x) { return lossops::poly_loss(x[0], x[1]); },
      .default_module = [](const Tensors& x) { return PolyLoss()(x[0], x[1]); },
      .function =
          [](const Tensors& x, Hint hint) {
            return lossops::poly_loss(x[0], x[1], 2, class_weights(x[0]), 1, "sum", 0.25, hint);
          },
      .module =
          [=](const Tensors& x, Hint hint) {
            return PolyLoss(with_hint(options, hint).weight(class_weights(x[0])))(x[0], x[1]);
          },
      .reference = poly_reference,
  };
}

}  // namespace

const std::vector<Operator>& operator_table() {
  static const std::vector<Operator> table = [] {
    std::vector<Operator> rows{triplet_row(), ranking_row(), hinge_row(), poly_row()};
    for (const auto& more : {detection_rows(), embedding_rows()}) {
      rows.insert(rows.end(), more.begin(), more.end());
    }
    return rows;
  }();
  return table;
}

}  // namespace lossops::testing
