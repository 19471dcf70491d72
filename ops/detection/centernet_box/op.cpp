#include <ATen/core/dispatch/Dispatcher.h>

#include "ops/detection/centernet_box/args.h"
#include "ops/detection/shared/host.h"
#include "ops/detection/shared/mistakes.h"
#include "ops/dispatch/composite.h"

namespace lossops::centernet_box {
namespace {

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
///     labels: `[B, K]`: each box's class, or -1 in an empty slot.
///
/// Returns:
///     The unweighted scalars `focal`, `wh` and `reg`.
///
/// Example:
///     >>> logits = torch.randn(1, 3, 9, 11, requires_grad=True)
///     >>> wh, reg = torch.rand(2, 1, 2, 9, 11)
///     >>> boxes = torch.tensor([[[4.0, 2.0, 30.0, 28.0], [20.0, 10.0, 40.0, 19.0]]])
///     >>> labels = torch.tensor([[2, 0]])
///     >>> terms = lossops.centernet_box_loss(logits, wh, reg, boxes, labels, stride=4)
///     >>> (terms[0] + 0.1 * terms[1] + terms[2]).backward()
///
/// Module: CenterNetBoxLoss
/// Added later: stride
constexpr Schema kSchema{
    .name = "centernet_box_loss",
    .arguments =
        "Tensor logits, Tensor pred_wh, Tensor pred_reg, Tensor boxes, Tensor labels, "
        "float min_overlap=0.7, int min_radius=0, str radius_rule='original', "
        "Tensor? normalizer=None, float stride=1.0",
    .returns = "(Tensor focal, Tensor wh, Tensor reg)",
};

constexpr auto kLogits = kSchema.tensor("logits");
constexpr auto kPredWh = kSchema.tensor("pred_wh");
constexpr auto kPredReg = kSchema.tensor("pred_reg");
constexpr auto kBoxes = kSchema.tensor("boxes");
constexpr auto kLabels = kSchema.tensor("labels");
constexpr auto kMinOverlap = kSchema.number("min_overlap");
constexpr auto kMinRadius = kSchema.integer("min_radius");
constexpr auto kRadiusRule = kSchema.string("radius_rule");
constexpr auto kStride = kSchema.number("stride");
constexpr detection::BoxArguments kBoxArguments(kSchema);

void plan(const Call& call, Plan& plan) {
  detection::check_boxes(call, kBoxArguments);
  call.check_dims(kLogits, 4);
  detection::check_heatmap_size(call, call.tensor(kLogits).sym_sizes());
  detection::check_pair_map(call, kPredWh, kLogits);
  detection::check_pair_map(call, kPredReg, kLogits);
  call.check_shape(kBoxes, Shape{call.tensor(kLogits).sym_size(0), call.tensor(kBoxes).sym_size(1),
                                 c10::SymInt(4)});
  plan.mean = Mean::weights_or_one;
  plan.outputs.assign(3, plan.loss_output());
}

// Each prediction has the position of its term among the outputs.
void run(const Invocation& invocation) {
  const Call& call = invocation.call;
  const Boxes boxes =
      detection::boxes_of(call, kBoxArguments, detection::extent_of(call.tensor(kLogits)));
  const auto regression_of = [&](TensorArg prediction) -> Regression<BoxTargets> {
    return {.flags = flags_of(invocation, prediction),
            .input = view_of<4>(call.tensor(prediction)),
            .grad = view_of<4>(invocation.grads.at(prediction)),
            .grad_output = {},
            .map = detection::extent_of(call.tensor(prediction)),
            .slots = boxes.slots,
            .source = {boxes, prediction == kPredReg}};
  };
  const BoxLoss loss{flags_of(invocation, kLogits), view_of<4>(call.tensor(kLogits)),
                     view_of<4>(invocation.grads[kLogits]), boxes};
  on_backend(invocation.plan.device, [&]<Backend kBackendTag>() {
    BoxLossKernels<kBackendTag>::run(loss, {regression_of(kPredWh), regression_of(kPredReg)});
  });
}

// This goes through the dispatcher, so that a trace or a transform sees the operator.
std::array<Tensor, 4> draw_targets(const Call& call) {
  static const auto op =
      c10::Dispatcher::singleton().findSchemaOrThrow("lossops::centernet_targets", "");
  const c10::SymIntArrayRef sizes = call.tensor(kLogits).sym_sizes();
  torch::jit::Stack stack{call.tensor(kBoxes).to(at::kDouble), call.tensor(kLabels), sizes[1],
                          sizes[2], sizes[3]};
  for (const int option : std::array<int, 4>{kMinOverlap, kMinRadius, kRadiusRule, kStride}) {
    stack.push_back(call.values()[option]);
  }
  op.callBoxed(stack);
  return {stack[0].toTensor(), stack[1].toTensor(), stack[2].toTensor(), stack[3].toTensor()};
}

std::vector<Tensor> composite(const Call& call, const Plan& plan) {
  const Tensor logits = promoted(call, plan, kLogits);
  const auto [heatmap, index, wh, reg] = draw_targets(call);
  const at::ScalarType type = plan.losses.type;
  std::vector<Tensor> losses{
      BoxLoss::Focal{}.value(Expr(logits), Expr(heatmap.to(type))).tensor(),
      detection::regression_losses(promoted(call, plan, kPredWh), index, wh.to(type)),
      detection::regression_losses(promoted(call, plan, kPredReg), index, reg.to(type))};
  for (Tensor& term : losses) {
    term = reduce(call, plan, term, index.ge(0));
  }
  return losses;
}

void warn_of_values(const Call& call) {
  const Tensor& logits = call.tensor(kLogits);
  detection::warn_of_dropped_boxes(call, kBoxArguments, logits.size(2), logits.size(3));
}

constexpr Definition kDefinition{
    .schema = kSchema,
    .predictions = set_of(kLogits, kPredWh, kPredReg),
    .plan = plan,
    .run = run,
    .composite = composite,
    .mistakes = {.values = warn_of_values},
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) { define_operator(library, kDefinition); }

}  // namespace lossops::centernet_box
