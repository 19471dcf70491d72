#include "ops/families/softmax/host.h"
#include "ops/losses/poly/formula.h"

namespace lossops::poly {
namespace {

enum : uint8_t {
  kInput,
  kTarget,
  kEpsilon,
  kWeight,
  kIgnoreIndex,
  kReduction,
  kLabelSmoothing,
  kExpectedGrad,
  kNormalizer,
};
constexpr softmax::Positions kPositions{kInput, kTarget, kWeight, kIgnoreIndex, kLabelSmoothing};

Poly formula_of(const Call& call) { return {call.finite_number(kEpsilon)}; }

void plan(const Call& call, Plan& plan) {
  formula_of(call);  // This checks the options.
  plan.reduction = call.reduction(kReduction);
  softmax::plan(call, plan, kPositions);
  plan_normalizer(call, plan, kNormalizer);
}

void run(const Invocation& invocation) {
  softmax::run(invocation, formula_of(invocation.call), kPositions);
}

std::vector<Tensor> composite(const Call& call, const Plan& plan) {
  return softmax::composite(call, plan, formula_of(call), kPositions);
}

void warn_of_values(const Call& call) { softmax::warn_of_values(call, kPositions); }

constexpr Loss kLoss{
    .name = Poly::kName,
    .arguments =
        "Tensor input, Tensor target, float epsilon=1.0, Tensor? weight=None, "
        "int ignore_index=-100, str reduction='mean', float label_smoothing=0.0, "
        "float? expected_grad=None, Tensor? normalizer=None",
    .predictions = set_of(kInput),
    .differentiable = set_of(kTarget, kWeight),
    .fused_targets = set_of(kTarget),
    .plan = plan,
    .run = run,
    .composite = composite,
    .mistakes = {.values = warn_of_values},
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) { define_loss(library, kLoss); }

}  // namespace lossops::poly
