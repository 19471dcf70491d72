#include "ops/dispatch/launch.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace lossops {
namespace {

const Tensor& first_if_unreduced(const Plan& plan, c10::ArrayRef<Tensor> tensors) {
  static const Tensor none;
  return plan.reduction == Reduction::none && !tensors.empty() ? tensors.front() : none;
}

void set_divisor(KernelFlags& flags, const Invocation& invocation) {
  const Plan& plan = invocation.plan;
  if (plan.reduction != Reduction::mean) {
    return;
  }
  if (plan.normalizer) {
    flags.mean = Mean::known_or_one;
    flags.divisor = scalar_ref_of(invocation.call.tensor(*plan.normalizer));
  } else if (plan.finds_divisor()) {
    flags.mean = invocation.is_forward() ? plan.mean : Mean::known;
    flags.divisor = invocation.divisor.defined() ? scalar_ref_of(invocation.divisor) : ScalarRef();
  } else {
    flags.divisor.value = static_cast<double>(c10::multiply_integers(concrete(plan.losses.shape)));
  }
}

}  // namespace

KernelFlags flags_of(const Invocation& invocation, int output) {
  const bool reduced = invocation.plan.reduction != Reduction::none;
  KernelFlags flags;
  flags.loss = invocation.is_forward();
  flags.gradients = std::ranges::any_of(invocation.grads, &Tensor::defined);
  flags.reduces = flags.loss && reduced;
  flags.in_double = invocation.plan.losses.type == at::kDouble;
  set_divisor(flags, invocation);
  if (flags.reduces) {
    flags.total = scalar_ref_of(invocation.outputs[output]);
    flags.grad_output.value = invocation.expected_grad.value_or(1);
  } else if (reduced) {
    flags.grad_output = scalar_ref_of(invocation.grad_outputs[output]);
    if (invocation.expected_grad) {
      flags.expected_grad = *invocation.expected_grad;
      flags.tolerance =
          std::abs(flags.expected_grad) * (flags.in_double ? std::numeric_limits<double>::epsilon()
                                                           : std::numeric_limits<float>::epsilon());
    }
  }
  return flags;
}

void find_divisor_first(KernelFlags& flags, c10::function_ref<void(const KernelFlags&)> weigh) {
  if (flags.loss && flags.gradients && needs_weights(flags.mean)) {
    KernelFlags weighing = flags;
    weighing.gradients = false;
    weighing.total = {};
    weigh(weighing);
    flags.mean = Mean::known;
  }
}

const Tensor& losses_of(const Invocation& invocation) {
  return first_if_unreduced(invocation.plan, invocation.outputs);
}

const Tensor& grad_losses_of(const Invocation& invocation) {
  return first_if_unreduced(invocation.plan, invocation.grad_outputs);
}

}  // namespace lossops
