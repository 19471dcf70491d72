#include <ATen/ATen.h>

#include "lossops/functional.h"
#include "lossops/modules.h"
#include "operator_table.h"

namespace lossops::testing {
namespace {

Tensors centernet_inputs(int64_t rows, int64_t width) {
  const at::Tensor centres = at::rand({2, 1, rows, width}) < 0.1;
  const Tensors heatmaps = (0.05 + 0.9 * at::rand({2, 2, 3, rows, width})).unbind();
  const Tensors maps = at::randn({4, 2, 2, rows, width}).unbind();
  return {heatmaps[0], heatmaps[1].masked_fill(centres, 1), maps[0], maps[1], maps[2], maps[3],
          centres};
}

at::Tensor centernet_reference(const Tensors& x) {
  const at::Tensor p = x[0].sigmoid();
  const at::Tensor objects = x[1] == 1;
  const at::Tensor focal = -at::where(objects, (1 - p).square() * p.log(),
                                      (1 - x[1]).pow(4) * p.square() * (1 - p).log());
  const at::Tensor regression = 0.5 * (x[2] - x[3]).abs() + 2 * (x[4] - x[5]).abs();
  return (focal.sum() + (regression * x[6]).sum()) / objects.sum().clamp_min(1);
}

template <class Function, class... Options>
at::Tensor call_with_maps(Function&& function, const Tensors& x, Options... options) {
  return std::forward<Function>(function)(x[0], x[1], x[2], x[3], x[4], x[5], x[6], options...);
}

Operator centernet_row() {
  const auto options = CenterNetLossOptions().wh_weight(0.5).reg_weight(2).from_logits(true);
  const auto function = [](const auto&... arguments) {
    return lossops::centernet_loss(arguments...);
  };
  return {
      .name = "centernet_loss",
      .make_inputs = centernet_inputs,
      .predictions = {0, 2, 4},
      .default_function = [=](const Tensors& x) { return call_with_maps(function, x); },
      .default_module = [](const Tensors& x) { return call_with_maps(CenterNetLoss(), x); },
      .function = [=](const Tensors& x,
                      Hint hint) { return call_with_maps(function, x, 0.5, 2.0, true, hint); },
      .module =
          [=](const Tensors& x, Hint hint) {
            return call_with_maps(CenterNetLoss(with_hint(options, hint)), x);
          },
      .reference = centernet_reference,
  };
}

at::Tensor focal_terms(const at::Tensor& logits, const at::Tensor& target, double alpha,
                       double beta) {
  return -at::where(
      target == 1, (-logits).sigmoid().pow(alpha) * at::log_sigmoid(logits),
      (1 - target).pow(beta) * logits.sigmoid().pow(alpha) * at::log_sigmoid(-logits));
}

Tensors scores_and_targets(int64_t rows, int64_t width) {
  return {0.05 + 0.9 * at::rand({rows, width}), (1.2 * at::rand({rows, width})).clamp_max(1)};
}

Operator gaussian_focal_row() {
  const auto options =
      GaussianFocalLossOptions().alpha(1.5).beta(3).from_logits(true).eps(0.01).reduction("sum");
  return {
      .name = "gaussian_focal_loss",
      .make_inputs = scores_and_targets,
      .predictions = {0},
      .default_function = [](const Tensors& x) { return lossops::gaussian_focal_loss(x[0], x[1]); },
      .default_module = [](const Tensors& x) { return GaussianFocalLoss()(x[0], x[1]); },
      .function =
          [](const Tensors& x, Hint hint) {
            return lossops::gaussian_focal_loss(x[0], x[1], 1.5, 3, true, 0.01, {}, "sum", hint);
          },
      .module = [=](const Tensors& x,
                    Hint hint) { return GaussianFocalLoss(with_hint(options, hint))(x[0], x[1]); },
      .reference = [](const Tensors& x) { return focal_terms(x[0], x[1], 1.5, 3).sum(); },
  };
}

at::Tensor four_beside(const at::Tensor& tensor) { return at::full({}, 4, tensor.options()); }

at::Tensor poly_focal_reference(const Tensors& x) {
  const at::Tensor miss = x[1] * (-x[0]).sigmoid() + (1 - x[1]) * x[0].sigmoid();
  const at::Tensor entropy = -x[1] * at::log_sigmoid(x[0]) - (1 - x[1]) * at::log_sigmoid(-x[0]);
  return ((0.4 + 0.2 * x[1]) * miss.pow(3) * (entropy + 2 * miss) * (x[1] > 0.25)).sum() / 4;
}

Operator poly_focal_row() {
  const auto options = PolyFocalLossOptions().epsilon(2).alpha(0.6).gamma(3);
  return {
      .name = "poly_focal_loss",
      .make_inputs = scores_and_targets,
      .predictions = {0},
      .default_function = [](const Tensors& x) { return lossops::poly_focal_loss(x[0], x[1]); },
      .default_module = [](const Tensors& x) { return PolyFocalLoss()(x[0], x[1]); },
      .function =
          [](const Tensors& x, Hint hint) {
            return lossops::poly_focal_loss(x[0], x[1], 2, 0.6, 3, "mean", hint, x[1] > 0.25,
                                            four_beside(x[1]));
          },
      .module =
          [=](const Tensors& x, Hint hint) {
            return PolyFocalLoss(with_hint(options, hint))(x[0], x[1], x[1] > 0.25,
                                                           four_beside(x[1]));
          },
      .reference = poly_focal_reference,
  };
}

at::Tensor indexed_errors(const at::Tensor& input, const at::Tensor& index,
                          const at::Tensor& target) {
  const at::Tensor cells = index.clamp_min(0).unsqueeze(2).expand_as(target);
  return (input.flatten(2).mT().gather(1, cells) - target).abs() * (index >= 0).unsqueeze(2);
}

Operator indexed_l1_row() {
  const auto options = IndexedL1LossOptions().reduction("none");
  return {
      .name = "indexed_l1_loss",
      .make_inputs =
          [](int64_t rows, int64_t width) {
            return Tensors{at::randn({rows, 3, 2, width}),
                           at::randint(-1, 2 * width, {rows, 6}, at::kLong),
                           at::randn({rows, 6, 3})};
          },
      .predictions = {0},
      .default_function =
          [](const Tensors& x) { return lossops::indexed_l1_loss(x[0], x[1], x[2]); },
      .default_module = [](const Tensors& x) { return IndexedL1Loss()(x[0], x[1], x[2]); },
      .function =
          [](const Tensors& x, Hint /*hint*/) {
            return lossops::indexed_l1_loss(x[0], x[1], x[2], x[2] > 0, {}, "none");
          },
      .module = [=](const Tensors& x,
                    Hint /*hint*/) { return IndexedL1Loss(options)(x[0], x[1], x[2], x[2] > 0); },
      .reference = [](const Tensors& x) { return indexed_errors(x[0], x[1], x[2]) * (x[2] > 0); },
      .takes_hint = false,
  };
}

Tensors box_inputs(int64_t rows, int64_t width) {
  const at::Tensor corners = at::rand({2, 9, 2}) * static_cast<double>(std::min(rows, width)) - 1;
  return {at::randn({2, 4, rows, width}), at::randn({2, 2, rows, width}),
          at::randn({2, 2, rows, width}), at::cat({corners, corners + 9 * at::rand({2, 9, 2})}, 2),
          at::randint(-1, 4, {2, 9}, at::kLong)};
}

at::Tensor box_reference(const Tensors& x) {
  const auto [heatmap, index, wh, reg] = centernet_targets(
      x[3].to(at::kDouble) / 2, x[4], 4, x[0].size(2), x[0].size(3), 0.3, 1, "exact");
  return weighted_sum({focal_terms(x[0], heatmap.to(at::kDouble), 2, 4).sum(),
                       indexed_errors(x[1], index, wh).sum(),
                       indexed_errors(x[2], index, reg).sum()}) /
         4;
}

Operator box_row() {
  const auto options =
      CenterNetBoxLossOptions().min_overlap(0.3).min_radius(1).radius_rule("exact").stride(2);
  return {
      .name = "centernet_box_loss",
      .make_inputs = box_inputs,
      .predictions = {0, 1, 2},
      .default_function =
          [](const Tensors& x) {
            return weighted_sum(centernet_box_loss(x[0], x[1], x[2], x[3], x[4]));
          },
      .default_module =
          [](const Tensors& x) {
            return weighted_sum(CenterNetBoxLoss()(x[0], x[1], x[2], x[3], x[4]));
          },
      .function =
          [](const Tensors& x, Hint /*hint*/) {
            return weighted_sum(centernet_box_loss(x[0], x[1], x[2], x[3], x[4], 0.3, 1, "exact",
                                                   four_beside(x[4]), 2));
          },
      .module =
          [=](const Tensors& x, Hint /*hint*/) {
            return weighted_sum(
                CenterNetBoxLoss(options)(x[0], x[1], x[2], x[3], x[4], four_beside(x[4])));
          },
      .reference = box_reference,
      .takes_hint = false,
  };
}

}  // namespace

std::vector<Operator> detection_rows() {
  return {centernet_row(), gaussian_focal_row(), poly_focal_row(), indexed_l1_row(), box_row()};
}

}  // namespace lossops::testing
