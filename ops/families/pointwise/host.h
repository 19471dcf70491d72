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

// Returns the arguments that give the losses, and the gradients of the inputs that are not
// broadcast. `last` stands in for the last input, if it is defined.
KernelArgs args_of(const Invocation& invocation, TensorArgs inputs, c10::IntArrayRef shape,
                   const Tensor& last = {});

// Returns the arguments of a DerivativeSum along `dim` into `sums`.
KernelArgs derivative_rows_of(const Invocation& invocation, TensorArgs inputs, const Tensor& sums,
                              int64_t dim);

// Returns the same loop, reading one of its inputs and nothing else.
KernelArgs only_input(const KernelArgs& args, int input);

// Makes the inputs read as the formula asks.
template <class Formula>
KernelArgs adapted_to(KernelArgs args) {
  if constexpr (Formula::kOneIfAbsent >= 0) {
    args.inputs[Formula::kOneIfAbsent].fill = 1;
  }
  if constexpr (Formula::kSignInput >= 0) {
    args.inputs[Formula::kSignInput].read_as_signs();
  }
  return args;
}

// Returns the bytes of ZeroChunks, all 0, or an undefined tensor where they would not pay.
Tensor zero_chunks_for(const Invocation& invocation, const KernelArgs& args, int input);

template <class Formula, class Extra>
void launch(const Invocation& invocation, BoundFormula<Formula> main,
            const ExtraTerms<Extra>& extras) {
  KernelFlags flags = flags_of(invocation);
  Tensor zero_chunks;
  on_backend(invocation.call, invocation.plan.device, [&]<Backend kBackendTag>() {
    if constexpr (Formula::kCountedInput >= 0) {
      find_divisor_first(flags, [&](const KernelFlags& weighing) {
        zero_chunks = zero_chunks_for(invocation, main.args, Formula::kCountedInput);
        main.zero_chunks.nonzero =
            zero_chunks.defined() ? scalar_ref_of(zero_chunks).data : nullptr;
        BoundFormula<CountOnes> weights{
            {}, only_input(main.args, Formula::kCountedInput), main.zero_chunks};
        PointwiseKernels<kBackendTag, CountOnes, void>::run(weighing, weights, {});
      });
    }
    PointwiseKernels<kBackendTag, Formula, Extra>::run(flags, main, extras);
  });
}

// Runs a formula whose inputs all have one shape.
template <class Formula>
void run(const Invocation& invocation, const Formula& formula, TensorArgs inputs) {
  const c10::IntArrayRef shape = concrete(invocation.plan.losses.shape);
  launch<Formula, void>(invocation,
                        {formula, adapted_to<Formula>(args_of(invocation, inputs, shape))}, {});
}

// Runs a formula whose inputs broadcast.
template <IsPointwiseFormula Formula>
void run_broadcast(const Invocation& invocation, const Formula& formula, TensorArgs inputs) {
  static_assert(DerivativeSum<Formula>::kInputs <= kMaxInputs);
  const c10::IntArrayRef shape = concrete(invocation.plan.losses.shape);
  bool runs_loop = invocation.is_forward();
  for (int i = 0; i < Formula::kGrads; ++i) {
    const Tensor& grad = invocation.grads.at(inputs[i]);
    if (grad.defined() && is_broadcast(grad, shape)) {
      KernelFlags flags = flags_of(invocation);
      flags.loss = true;
      flags.gradients = false;
      sum_into(invocation, grad, shape, [&](const Tensor& sums, int64_t dim) {
        run_rows(invocation, flags,
                 adapted_to<Formula>(derivative_rows_of(invocation, inputs, sums, dim)),
                 DerivativeSum<Formula>{{}, formula, i});
      });
    } else {
      runs_loop = runs_loop || grad.defined();
    }
  }
  if (runs_loop) {
    run(invocation, formula, inputs);
  }
}

template <class Formula>
Array<Expr, Formula::kInputs> expressions(const Call& call, const Plan& plan, TensorArgs inputs) {
  Array<Expr, Formula::kInputs> values;
  for (int i = 0; i < Formula::kInputs; ++i) {
    const auto read = i == Formula::kSignInput ? promoted_signs : promoted;
    values[i] = call.has(inputs[i]) ? Expr(read(call, plan, inputs[i]))
                                    : Expr(i == Formula::kOneIfAbsent ? 1 : 0);
  }
  return values;
}

template <class Formula>
std::vector<Tensor> composite(const Call& call, const Plan& plan, const Formula& formula,
                              TensorArgs inputs) {
  const auto values = expressions<Formula>(call, plan, inputs);
  return {
      reduce(call, plan, value_at(formula, values).tensor(), weight_at(formula, values).tensor())};
}

// Weighted's own `value` will not do for autograd, which would find 0 * NaN behind a weight of 0,
// and no gradient for that weight. So only the terms that are not finite are hidden, at their
// inputs.
template <class Formula>
std::vector<Tensor> composite(const Call& call, const Plan& plan, const Weighted<Formula>& weighted,
                              TensorArgs inputs) {
  const Formula& formula = weighted.formula;
  if (!call.has(inputs[2])) {
    return composite(call, plan, formula, inputs);
  }
  const auto [input, target, weight] = expressions<Weighted<Formula>>(call, plan, inputs).items;
  const Expr unweighted =
      formula.value(Expr(input.tensor().detach()), Expr(target.tensor().detach()));
  const Expr::Mask shown = is_finite(unweighted) || weight != Expr(0);
  const auto hide = [&](const Expr& x) { return select(shown, x, Expr(0)); };
  return {reduce(call, plan, (weight * hide(formula.value(hide(input), hide(target)))).tensor())};
}

}  // namespace lossops::pointwise
