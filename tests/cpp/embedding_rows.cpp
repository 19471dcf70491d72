#include <ATen/ATen.h>

#include "lossops/functional.h"
#include "lossops/modules.h"
#include "operator_table.h"

namespace lossops::testing {
namespace {

at::Tensor contrastive_reference(const Tensors& x) {
  const at::Tensor distance = (x[0] - x[1] + 0.01).norm(2, -1);
  return at::where(x[2] == 1, distance, (6 - distance).relu()).square().sum() / 2;
}

Operator contrastive_row() {
  const auto options = ContrastiveLossOptions().margin(6).eps(0.01).squared(true).reduction("sum");
  return {
      .name = "contrastive_loss",
      .make_inputs =
          [](int64_t rows, int64_t width) {
            return Tensors{at::randn({rows, width}), at::randn({rows, width}),
                           at::arange(rows) % 2 * 2 - 1};
          },
      .predictions = {0, 1},
      .default_function =
          [](const Tensors& x) { return lossops::contrastive_loss(x[0], x[1], x[2]); },
      .default_module = [](const Tensors& x) { return ContrastiveLoss()(x[0], x[1], x[2]); },
      .function =
          [](const Tensors& x, Hint hint) {
            return lossops::contrastive_loss(x[0], x[1], x[2], 6, 0.01, true, "sum", hint);
          },
      .module =
          [=](const Tensors& x, Hint hint) {
            return ContrastiveLoss(with_hint(options, hint))(x[0], x[1], x[2]);
          },
      .reference = contrastive_reference,
  };
}

Operator logistic_row() {
  const auto options = LogisticRankingLossOptions().reduction("sum");
  return {
      .name = "logistic_ranking_loss",
      .make_inputs =
          [](int64_t rows, int64_t width) {
            return at::randn({4, rows, width}).unbind();
          },
      .predictions = {0, 1},
      .default_function =
          [](const Tensors& x) { return lossops::logistic_ranking_loss(x[0], x[1], x[2], x[3]); },
      .default_module =
          [](const Tensors& x) { return LogisticRankingLoss()(x[0], x[1], x[2], x[3]); },
      .function =
          [](const Tensors& x, Hint hint) {
            return lossops::logistic_ranking_loss(x[0], x[1], {}, x[3], "sum", hint);
          },
      .module =
          [=](const Tensors& x, Hint hint) {
            return LogisticRankingLoss(with_hint(options, hint))(x[0], x[1], std::nullopt, x[3]);
          },
      .reference = [](const Tensors& x) { return -at::log_sigmoid(x[0] - x[1] - x[3]).sum(); },
  };
}

// Every valid triplet, with a softplus of squared distances.
at::Tensor mining_reference(const Tensors& x) {
  const at::Tensor squares = (x[0].unsqueeze(1) - x[0]).square().sum(2);
  const at::Tensor same = x[1].unsqueeze(1) == x[1];
  const at::Tensor positive = same & ~at::eye(x[1].size(0), same.options());
  const at::Tensor valid = positive.unsqueeze(2) & ~same.unsqueeze(1);
  return -at::log_sigmoid(squares.unsqueeze(1) - squares.unsqueeze(2) - 0.3)
              .masked_select(valid)
              .mean();
}

Operator mining_row() {
  const auto options =
      BatchTripletLossOptions().margin(0.3).mining("all").distance("squared").soft(true);
  return {
      .name = "batch_triplet_loss",
      .make_inputs =
          [](int64_t rows, int64_t width) {
            const int64_t batch = std::min<int64_t>(rows, 70);  // the reference is cubic
            return Tensors{at::randn({batch, width}) / std::sqrt(width), at::arange(batch) % 3};
          },
      .predictions = {0},
      .default_function = [](const Tensors& x) { return lossops::batch_triplet_loss(x[0], x[1]); },
      .default_module = [](const Tensors& x) { return BatchTripletLoss()(x[0], x[1]); },
      .function =
          [](const Tensors& x, Hint /*hint*/) {
            return lossops::batch_triplet_loss(x[0], x[1], 0.3, "all", "squared", true);
          },
      .module = [=](const Tensors& x,
                    Hint /*hint*/) { return BatchTripletLoss(options)(x[0], x[1]); },
      .reference = mining_reference,
      .takes_hint = false,
  };
}

}  // namespace

std::vector<Operator> embedding_rows() { return {contrastive_row(), logistic_row(), mining_row()}; }

}  // namespace lossops::testing
