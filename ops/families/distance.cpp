#include "ops/families/distance.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <ATen/ops/where.h>

#include <algorithm>

namespace lossops::distance {

void plan(const Call& call, Plan& plan, Arguments inputs, double p) {
  call.check_same_dims(inputs);
  const Shape shape = call.broadcast_shape(inputs);
  if (shape.empty()) {
    plan.fused = false;
    return;
  }
  const c10::SymInt& width = shape.back();
  plan.terms.shape.assign(shape.begin(), shape.end() - 1);
  // Two inputs of width 1 are compared over that width, not over the third's.
  const auto is_narrower = [&](int input) {
    return !known_equal(call.tensor(input).sym_size(-1), width);
  };
  plan.fused = plan.fused && std::ranges::count_if(inputs, is_narrower) < 2;
  plan.one_pass = std::ranges::all_of(
      inputs, [&](int input) { return known_equal(call.tensor(input).sym_sizes(), shape); });
  if (p == 1 || p == 2) {
    plan_row_notes(plan, width, pairs_of(static_cast<int>(inputs.size())));
  }
}

void sweep(const Pass& pass, Arguments inputs, const Tensor& target,
           c10::function_ref<void(const Work&)> launch) {
  const Shape joint = pass.call.broadcast_shape(inputs);
  const c10::IntArrayRef shape = concrete(joint);
  Work work;
  Layout layout(work, shape, static_cast<int64_t>(shape.size()) - 1);
  std::array<Tensor, kMaxGrads> unsummed;
  for (size_t i = 0; i < inputs.size(); ++i) {
    layout.bind(work.inputs[i], pass.call.tensor(inputs[i]));
    const Tensor& grad = pass.grads.at(inputs[i]);
    if (grad.defined() && is_broadcast(grad, shape)) {
      unsummed.at(i) = at::empty(shape, grad.options().dtype(pass.plan.terms.type));
    }
    layout.bind(work.grads[i], unsummed.at(i).defined() ? unsummed.at(i) : grad);
  }
  layout.bind_by_row(work.target, target);
  const Tensor notes = finish_rows(layout, work, pass);
  launch(work);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (unsummed.at(i).defined()) {
      sum_into(pass, pass.grads.at(inputs[i]), unsummed.at(i));
    }
  }
}

Expr between(const Call& call, const Plan& plan, Arguments inputs, int pair, double p, double eps) {
  const Tensor difference = promoted(call, plan, inputs[first_of_pair(pair)])
                                .sub(promoted(call, plan, inputs[second_of_pair(pair)]))
                                .add(eps);
  const auto norm = [&](const Tensor& x) {
    return at::linalg_vector_norm(x, p, -1, /*keepdim=*/true);
  };
  // At 0 and at infinity autograd would find NaNs, so there the distance is a constant.
  const Tensor value = norm(difference.detach());
  const Tensor constant = value.isinf().logical_or(value.eq(0));
  return Expr(at::where(constant, value, norm(difference.masked_fill(constant, 1))).squeeze(-1));
}

}  // namespace lossops::distance
