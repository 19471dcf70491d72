#include "ops/detection/shared/host.h"
#include "ops/detection/shared/mistakes.h"
#include "ops/families/pointwise/host.h"

namespace lossops::centernet {
namespace {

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
///
/// Returns:
///     A scalar.
///
/// Example:
///     >>> hm = torch.randn(2, 3, 5, 7, requires_grad=True)
///     >>> wh, gt_wh, reg, gt_reg = torch.rand(4, 2, 2, 5, 7)
///     >>> mask = torch.rand(2, 1, 5, 7) < 0.1
///     >>> gt_hm = torch.rand(2, 3, 5, 7).masked_fill(mask, 1)
///     >>> loss = lossops.centernet_loss(hm, gt_hm, wh, gt_wh, reg, gt_reg, mask, from_logits=True)
///     >>> loss.backward()
///
/// Module: CenterNetLoss
constexpr Schema kSchema{
    .name = "centernet_loss",
    .arguments =
        "Tensor pred_hm, Tensor gt_hm, Tensor pred_wh, Tensor gt_wh, Tensor pred_reg, "
        "Tensor gt_reg, Tensor mask, float wh_weight=0.1, float reg_weight=1.0, "
        "bool from_logits=False, float? expected_grad=None",
};

constexpr auto kPredHm = kSchema.tensor("pred_hm");
constexpr auto kGtHm = kSchema.tensor("gt_hm");
constexpr auto kPredWh = kSchema.tensor("pred_wh");
constexpr auto kGtWh = kSchema.tensor("gt_wh");
constexpr auto kPredReg = kSchema.tensor("pred_reg");
constexpr auto kGtReg = kSchema.tensor("gt_reg");
constexpr auto kMask = kSchema.tensor("mask");
constexpr auto kWhWeight = kSchema.number("wh_weight");
constexpr auto kRegWeight = kSchema.number("reg_weight");
constexpr auto kFromLogits = kSchema.flag("from_logits");
constexpr TensorArg kHeatmaps[] = {kPredHm, kGtHm};
constexpr double kClamp = 1e-6;

struct L1Term {
  TensorArg inputs[MaskedL1::kInputs];
  FloatArg weight;

  [[nodiscard]] MaskedL1 formula(const Call& call) const {
    return {{}, call.finite_number(weight)};
  }
};

constexpr L1Term kL1Terms[] = {{{kPredWh, kGtWh, kMask}, kWhWeight},
                               {{kPredReg, kGtReg, kMask}, kRegWeight}};

template <class Visit>
auto with_focal(const Call& call, Visit visit) {
  return call.flag(kFromLogits) ? visit(GaussianFocal<FromLogit>{})
                                : visit(GaussianFocal<FromProbability>{{}, {kClamp}});
}

Tensor with_channel(const Tensor& mask) { return mask.dim() == 3 ? mask.unsqueeze(1) : mask; }

void plan(const Call& call, Plan& plan) {
  call.check_floating({kGtHm, kGtWh, kGtReg});
  call.check_mask(kMask);
  call.check_dims(kPredHm, 4);
  const c10::SymIntArrayRef sizes = call.tensor(kPredHm).sym_sizes();
  call.check_shape(kGtHm, sizes);
  for (const L1Term& l1 : kL1Terms) {
    static_cast<void>(l1.formula(call));  // This checks the weight.
    const TensorArg prediction = l1.inputs[0];
    call.check_dims(prediction, 4);
    const Shape shape{sizes[0], call.tensor(prediction).sym_size(1), sizes[2], sizes[3]};
    call.check_shape(prediction, shape);
    call.check_shape(l1.inputs[1], shape);
  }
  call.check_shape(kMask, call.tensor(kMask).dim() == 3 ? Shape{sizes[0], sizes[2], sizes[3]}
                                                        : Shape{sizes[0], 1, sizes[2], sizes[3]});
  plan.mean = Mean::weights_or_one;
}

void run(const Invocation& invocation) {
  const Call& call = invocation.call;
  L1Terms terms;
  for (const L1Term& l1 : kL1Terms) {
    LoopTensors tensors = loop_tensors_of(invocation, l1.inputs);
    tensors.inputs[2] = with_channel(tensors.inputs[2]);
    terms.terms[terms.count++] = {l1.formula(call), args_of(tensors, tensors.inputs[0].sizes())};
  }
  with_focal(call, [&](const auto& focal) {
    detection::run_heatmap_loss(invocation, focal, kHeatmaps, terms);
  });
}

std::vector<Tensor> composite(const Call& call, const Plan& plan) {
  Tensor l1_sum;
  for (const L1Term& l1 : kL1Terms) {
    auto values = pointwise::expressions<MaskedL1>(call, plan, l1.inputs);
    values[2] = Expr(with_channel(values[2].tensor()));
    const Tensor sum = value_at(l1.formula(call), values).tensor().sum();
    l1_sum = l1_sum.defined() ? l1_sum.add(sum) : sum;
  }
  return with_focal(call, [&]<class Focal>(const Focal& focal) {
    const auto values = pointwise::expressions<Focal>(call, plan, kHeatmaps);
    return std::vector{reduce(call, plan, value_at(focal, values).tensor().sum().add(l1_sum),
                              weight_at(focal, values).tensor())};
  });
}

void warn_of_values(const Call& call) {
  detection::warn_of_heatmaps(call, kPredHm, kGtHm, kFromLogits);
  warn_of_byte_mask(call, kMask);
}

constexpr Definition kDefinition{
    .schema = kSchema,
    .predictions = set_of(kPredHm, kPredWh, kPredReg),
    .differentiable = set_of(kGtHm, kGtWh, kGtReg),
    .plan = plan,
    .run = run,
    .composite = composite,
    .mistakes = {.values = warn_of_values},
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) { define_operator(library, kDefinition); }

}  // namespace lossops::centernet
