#include "ops/families/distance.h"
#include "ops/losses/contrastive/formula.h"

namespace lossops {
namespace {

enum : uint8_t { kInput1, kInput2, kTarget, kMargin, kEps, kSquared, kReduction };
constexpr int kInputs[] = {kInput1, kInput2};

Contrastive formula_of(const Call& call) {
  return {{{}, call.number(kMargin)}, call.flag(kSquared)};
}

distance::Metric metric_of(const Call& call) { return {kInputs, 1, 2, call.finite_number(kEps)}; }

void plan(const Call& call, Plan& plan) {
  formula_of(call);  // checks the options
  plan.reduction = call.reduction(kReduction);
  call.check_signs(kTarget);
  distance::plan(call, plan, metric_of(call));
  call.check_shape(kTarget, plan.terms.shape);
}

void run(const Pass& pass) {
  const Call& call = pass.call;
  distance::run(
      pass,
      DistanceProgram<EuclideanNorm, Contrastive>{{}, {}, formula_of(call), call.number(kEps)},
      kInputs, call.tensor(kTarget));
}

std::vector<Tensor> composite(const Call& call, const Plan& plan) {
  return distance::composite(call, plan, formula_of(call), metric_of(call),
                             Expr(promoted(call, plan, kTarget)));
}

constexpr Loss kLoss{
    .name = "contrastive_loss",
    .arguments =
        "Tensor input1, Tensor input2, Tensor target, float margin=1.0, float eps=1e-6, "
        "bool squared=False, str reduction='mean', float? expected_grad=None",
    .predictions = set_of(kInput1, kInput2),
    .plan = plan,
    .run = run,
    .composite = composite,
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) { define_loss(library, kLoss); }

}  // namespace lossops
