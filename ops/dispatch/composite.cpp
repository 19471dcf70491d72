#include "ops/dispatch/composite.h"

namespace lossops {

Tensor promoted(const Call& call, const Plan& plan, TensorArg argument) {
  return call.tensor(argument).to(plan.losses.type);
}

Tensor promoted_signs(const Call& call, const Plan& plan, TensorArg argument) {
  const Tensor values = promoted(call, plan, argument);
  return call.tensor(argument).scalar_type() == at::kBool ? values.mul(2).sub(1) : values;
}

at::ScalarType widest_type(const Plan& plan) {
  return plan.device.is_cpu() || plan.device.is_cuda() ? at::kDouble : plan.losses.type;
}

Tensor reduce(const Call& call, const Plan& plan, const Tensor& losses, const Tensor& weights) {
  if (plan.reduction != Reduction::mean) {
    return plan.reduction == Reduction::sum ? losses.sum() : losses;
  }
  if (plan.normalizer) {
    const Tensor normalizer = promoted(call, plan, *plan.normalizer).sum();
    return losses.sum().div(normalizer.masked_fill(normalizer.eq(0), 1));
  }
  if (plan.finds_divisor()) {
    return losses.sum().div(plan.mean == Mean::weights ? weights.sum()
                                                       : weights.sum().clamp_min(1));
  }
  return losses.mean();
}

}  // namespace lossops
