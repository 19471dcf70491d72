#include "ops/families/pointwise/host.h"
#include "ops/losses/logistic_ranking/formula.h"

namespace lossops::logistic_ranking {
namespace {

enum : uint8_t { kInput1, kInput2, kTarget, kMargin, kReduction };
constexpr int kInputs[] = {kInput1, kInput2, kTarget, kMargin};

void plan(const Call& call, Plan& plan) {
  plan.reduction = call.reduction(kReduction);
  call.check_mask(kTarget);
  call.check_real(kMargin);
  pointwise::plan<LogisticRanking>(call, plan, kInputs);
}

void run(const Invocation& invocation) {
  pointwise::run_broadcast(invocation, LogisticRanking(), kInputs);
}

std::vector<Tensor> composite(const Call& call, const Plan& plan) {
  return pointwise::composite(call, plan, LogisticRanking(), kInputs);
}

void warn_of_shapes(const Call& call) {
  pointwise::warn_of_stray_broadcast(call, kInputs, LogisticRanking::kGrads);
}

void warn_of_values(const Call& call) {
  warn_of_zeros_for_signs(call, kTarget, "Pass target.bool(), where false is -1.");
}

constexpr Loss kLoss{
    .name = "logistic_ranking_loss",
    .arguments =
        "Tensor input1, Tensor input2, Tensor? target=None, Tensor? margin=None, "
        "str reduction='mean', float? expected_grad=None",
    .predictions = set_of(kInput1, kInput2),
    .differentiable = set_of(kTarget, kMargin),
    .plan = plan,
    .run = run,
    .composite = composite,
    .mistakes = {.shapes = warn_of_shapes, .values = warn_of_values},
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) { define_loss(library, kLoss); }

}  // namespace lossops::logistic_ranking
