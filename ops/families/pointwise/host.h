// The pointwise family on the host: a map over broadcast inputs, and its sum.
#pragma once

#include "ops/dispatch/composite.h"
#include "ops/families/pointwise/contract.h"
#include "ops/families/pointwise/weighted.h"
#include "ops/families/rows/host.h"

namespace lossops::pointwise {

void plan(const Call& call, Plan& plan, TensorArgs inputs, int predictions, bool unit_derivatives);

// `inputs` are the arguments that the formula takes, in its order.
template <IsPointwiseFormula Formula>
void plan(const Call& call, Plan& result, TensorArgs inputs) {
  plan(call, result, inputs, Formula::kGrads, Formula::kUnitDerivatives);
}

// Warns if an input has an element for each term that was meant, but broadcasts to more, as [B]
// does against [B, 1]. Predictions with equally many dimensions are left alone: those ask for all
// pairs.
void warn_of_stray_broadcast(const Call& call, TensorArgs inputs, int predictions);

// These are for a formula of logits, their targets in [0, 1], a weight and any further factors.
void check_binary_targets(const Call& call, TensorArgs inputs);
void warn_of_binary_targets(const Call& call, TensorArgs inputs);

// Does what args_of does, and makes the inputs read as the formula asks.
template <class Formula>
KernelArgs args_for(const LoopTensors& tensors, c10::IntArrayRef shape, int64_t column_dim = -1) {
  KernelArgs args = args_of(tensors, shape, column_dim);
  for (int i = 0; i < Formula::kInputs; ++i) {
    args.inputs[i].fill = Formula::kIfAbsent[i];
  }
  if constexpr (Formula::kSignInput >= 0) {
    args.inputs[Formula::kSignInput].read_as_signs();
  }
  return args;
}

// Gives the losses and the gradients, which must have their shape.
template <class Formula>
void run(const Invocation& invocation, const Formula& formula, const LoopTensors& tensors) {
  const BoundFormula<Formula> bound{
      formula, args_for<Formula>(tensors, concrete(invocation.plan.losses.shape))};
  on_backend(invocation.plan.device, [&]<Backend kBackendTag>() {
    PointwiseKernels<kBackendTag, Formula>::run(flags_of(invocation), bound);
  });
}

// Gives the gradient of a broadcast input, as the row kernels' "losses" of a DerivativeSum.
template <class Formula>
void sum_derivatives(const Invocation& invocation, const Formula& formula,
                     const LoopTensors& tensors, int input) {
  const c10::IntArrayRef shape = concrete(invocation.plan.losses.shape);
  KernelFlags flags = flags_of(invocation);
  flags.loss = true;
  flags.gradients = false;
  LoopTensors rows{.inputs = tensors.inputs};
  std::get<Formula::kInputs>(rows.inputs) = tensors.grad_output;
  sum_into(invocation, tensors.grads.at(input), shape, [&](const Tensor& sums, int64_t dim) {
    rows.losses = sums;
    KernelArgs args = args_for<Formula>(rows, shape, dim);
    args.inputs[Formula::kInputs].fill = 1;
    run_rows(invocation.plan.device, flags, args, DerivativeSum<Formula>{{}, formula, input});
  });
}

template <IsPointwiseFormula Formula>
void run_broadcast(const Invocation& invocation, const Formula& formula, LoopTensors tensors) {
  for (int i = 0; i < Formula::kGrads; ++i) {
    Tensor& grad = tensors.grads.at(i);
    if (grad.defined() && is_broadcast(grad, concrete(invocation.plan.losses.shape))) {
      sum_derivatives(invocation, formula, tensors, i);
      grad.reset();
    }
  }
  if (invocation.is_forward() || std::ranges::any_of(tensors.grads, &Tensor::defined)) {
    run(invocation, formula, tensors);
  }
}

template <class Formula>
Array<Expr, Formula::kInputs> expressions(const Call& call, const Plan& plan, TensorArgs inputs) {
  Array<Expr, Formula::kInputs> values;
  for (int i = 0; i < Formula::kInputs; ++i) {
    const auto read = i == Formula::kSignInput ? promoted_signs : promoted;
    values[i] =
        call.has(inputs[i]) ? Expr(read(call, plan, inputs[i])) : Expr(Formula::kIfAbsent[i]);
  }
  return values;
}

template <class Formula>
std::vector<Tensor> composite(const Call& call, const Plan& plan, const Formula& formula,
                              TensorArgs inputs) {
  const auto values = expressions<Formula>(call, plan, inputs);
  Tensor weights;
  if constexpr (Formula::kHasWeight) {
    weights = weight_at(formula, values).tensor();
  }
  return {reduce(call, plan, value_at(formula, values).tensor(), weights)};
}

// Weighted's own `value` will not do for autograd, which would find 0 * NaN behind a weight of 0,
// and no gradient for that weight. So only the terms that are not finite are hidden, at their
// inputs.
template <class Formula>
std::vector<Tensor> composite(const Call& call, const Plan& plan, const Weighted<Formula>& weighted,
                              TensorArgs inputs) {
  const auto losses_of = [&](const Expr& input, const Expr& target, const Expr& weight,
                             const auto&... rest) {
    const auto value = [&](auto read) {
      return weighted.formula.value(read(input), read(target), read(rest)...);
    };
    if (weight.is_number()) {
      return value(std::identity());
    }
    const Expr::Mask shown = is_finite(value(detached)) || weight != Expr(0);
    const auto hide = [&](const Expr& x) { return select(shown, x, Expr(0)); };
    return weight * hide(value(hide));
  };
  const Expr losses = apply(losses_of, expressions<Weighted<Formula>>(call, plan, inputs));
  return {reduce(call, plan, losses.tensor())};
}

}  // namespace lossops::pointwise
