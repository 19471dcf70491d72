#include "ops/families/distance/host.h"

#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/where.h>

#include <algorithm>

namespace lossops::distance {
namespace {

// Whether the kernels take AnyNorm, which scales the differences and computes in float64.
bool is_any_norm(double p) { return p != 1 && p != 2; }

Tensor unscaled_norm_of(const Tensor& difference, double p) {
  const auto norm = [&](const Tensor& x) {
    return at::linalg_vector_norm(x, p, -1, /*keepdim=*/true);
  };
  // At 0 and at infinity autograd would find NaNs, so there the norm is a constant.
  const Tensor value = norm(difference.detach());
  const Tensor constant = value.isinf().logical_or(value.eq(0));
  return at::where(constant, value, norm(difference.masked_fill(constant, 1)));
}

}  // namespace

Tensor norm_of(const Tensor& difference, double p) {
  if (!is_any_norm(p) || p == 0 || known_equal(difference.sym_size(-1), 0)) {
    return unscaled_norm_of(difference, p).squeeze(-1);
  }
  // Dividing by the dominant difference keeps every power in range. A norm is homogeneous, so
  // autograd may take that divisor for a constant.
  const Tensor sizes = difference.detach().abs();
  const Tensor dominant =
      p > 0 ? sizes.amax(-1, /*keepdim=*/true) : sizes.amin(-1, /*keepdim=*/true);
  const Tensor scale = at::where(dominant.gt(0).logical_and(dominant.isfinite()), dominant, 1);
  return unscaled_norm_of(difference.div(scale), p).mul(scale).squeeze(-1);
}

c10::SymInt width_of(const Call& call, const Metric& metric, int pair) {
  const Shape shape = call.broadcast_shape(
      {metric.inputs[first_of_pair(pair)], metric.inputs[second_of_pair(pair)]});
  return shape.empty() ? c10::SymInt(1) : shape.back();
}

void plan(const Call& call, Plan& plan, const Metric& metric) {
  call.check_same_dims(metric.inputs);
  plan.losses.shape = call.broadcast_shape(metric.inputs, /*dropped=*/1);
  if (metric.target) {
    call.check_mask(*metric.target);
    call.check_shape(*metric.target, plan.losses.shape);
  }
  const c10::SymInt width = width_of(call, metric, 0);
  plan.fused = plan.fused && call.tensor(metric.inputs[0]).dim() > 0;
  for (int pair = 1; pair < metric.pairs; ++pair) {
    plan.fused = known_equal(width_of(call, metric, pair), width) && plan.fused;
  }
  plan.one_pass = std::ranges::all_of(metric.inputs, [&](TensorArg input) {
    return known_equal(call.tensor(input).sym_sizes(), call.tensor(metric.inputs[0]).sym_sizes());
  });
  if (!is_any_norm(metric.p)) {
    plan_row_stats(plan, width, pairs_of(static_cast<int>(metric.inputs.size())));
  }
}

void launch_rows(const Invocation& invocation, const Metric& metric,
                 c10::function_ref<void(const KernelArgs&)> launch) {
  const TensorArgs inputs = metric.inputs;
  const Shape joint = invocation.call.broadcast_shape(inputs);
  const c10::IntArrayRef shape = concrete(joint);
  LoopTensors tensors = row_tensors_of(invocation, inputs);
  for (Tensor& grad : tensors.grads) {
    if (grad.defined() && is_broadcast(grad, shape)) {
      grad = invocation.workspace.tensor(shape, invocation.plan.losses.type);
    }
  }
  if (metric.target) {
    tensors.target = invocation.call.tensor(*metric.target);
  }
  KernelArgs args = args_of(tensors, shape, std::ssize(shape) - 1);
  args.target.read_as_signs();
  launch(args);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (const Tensor& grad = invocation.grads.at(inputs[i]); !grad.is_same(tensors.grads.at(i))) {
      sum_into(invocation, grad, tensors.grads.at(i));
    }
  }
}

PairTensors differences(const Call& call, const Plan& plan, const Metric& metric) {
  // Each input is widened once, so that a half-precision gradient is also rounded once.
  const at::ScalarType type = is_any_norm(metric.p) ? widest_type(plan) : plan.losses.type;
  c10::SmallVector<Tensor, kMaxGrads> inputs;
  for (const TensorArg input : metric.inputs) {
    inputs.push_back(call.tensor(input).to(type));
  }
  PairTensors all;
  for (int pair = 0; pair < metric.pairs; ++pair) {
    const Tensor difference =
        inputs[first_of_pair(pair)].sub(inputs[second_of_pair(pair)]).add(metric.eps);
    all.push_back(difference.dim() == 0 ? difference.unsqueeze(0) : difference);
  }
  return all;
}

}  // namespace lossops::distance
