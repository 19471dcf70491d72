#include "ops/dispatch/launch.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace lossops {
namespace {

const Tensor& first_if_unreduced(const Plan& plan, c10::ArrayRef<Tensor> tensors) {
  static const Tensor none;
  return plan.outputs.front().reduced || tensors.empty() ? none : tensors.front();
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

void check_backend([[maybe_unused]] const Call& call, [[maybe_unused]] at::Device device) {
#ifndef LOSSOPS_WITH_CUDA
  TORCH_CHECK(device.is_cpu(), call.prefix(), "got tensors on ", device,
              ", but this lossops was built for the CPU only. Rebuild it with a CUDA build of "
              "torch and with CUDA_HOME set to a CUDA toolkit");
#endif
}

KernelFlags flags_of(const Invocation& invocation, int output) {
  const bool reduced = invocation.plan.outputs[output].reduced;
  const bool in_double = invocation.plan.losses.type == at::kDouble;
  const double rounding =
      in_double ? std::numeric_limits<double>::epsilon() : std::numeric_limits<float>::epsilon();
  KernelFlags flags;
  flags.loss = invocation.is_forward();
  flags.gradients = invocation.mode != Mode::forward;
  flags.confirms = invocation.mode == Mode::confirm;
  flags.reduces = flags.loss && reduced;
  flags.in_double = in_double;
  flags.expected_grad = invocation.expected_grad;
  flags.tolerance = std::abs(invocation.expected_grad) * rounding;
  if (reduced) {
    set_divisor(flags, invocation);
  }
  if (flags.reduces) {
    flags.total = scalar_ref_of(invocation.outputs[output]);
    flags.grad_output.value = invocation.expected_grad;
  } else if (!flags.loss && !invocation.grad_outputs[output].defined()) {
    flags.grad_output.value = 0;
  } else if (reduced) {
    flags.grad_output = scalar_ref_of(invocation.grad_outputs[output]);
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

LoopTensors loop_tensors_of(const Invocation& invocation, TensorArgs inputs) {
  LoopTensors tensors{.losses = losses_of(invocation),
                      .grad_output = grad_losses_of(invocation),
                      .stats = invocation.stats[0]};
  for (size_t i = 0; i < inputs.size(); ++i) {
    tensors.inputs.at(i) = invocation.call.tensor(inputs[i]);
    if (i < kMaxGrads) {
      tensors.grads.at(i) = invocation.grads.at(inputs[i]);
    }
  }
  return tensors;
}

}  // namespace lossops
