#include "ops/families/pointwise.h"
#include "ops/losses/logistic_ranking/formula.h"

namespace lossops {
namespace {

enum : uint8_t { kInput1, kInput2, kTarget, kMargin, kReduction };
constexpr int kInputs[] = {kInput1, kInput2, kTarget, kMargin};

void plan(const Call& call, Plan& plan) {
  plan.reduction = call.reduction(kReduction);
  call.check_mask(kTarget);
  call.check_real(kMargin);
  pointwise::plan<LogisticRanking>(call, plan, kInputs);
}

void run(const Pass& pass) { pointwise::run_broadcast(pass, LogisticRanking(), kInputs); }

std::vector<Tensor> composite(const Call& call, const Plan& plan) {
  return pointwise::composite(call, plan, LogisticRanking(), kInputs);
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
};

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) { define_loss(library, kLoss); }

}  // namespace lossops
