// The pointwise family on the host: a map over broadcast inputs, and its sum.
#pragma once

#include "ops/dispatch/expr.h"
#include "ops/families/pointwise/contract.h"
#include "ops/families/pointwise/weighted.h"
#include "ops/families/rows/host.h"

namespace lossops::pointwise {

void plan(const Call& call, Plan& plan, Arguments inputs, int predictions, bool unit_slopes);

// `inputs` are the arguments that the formula takes, in its order.
template <class Formula>
void plan(const Call& call, Plan& result, Arguments inputs) {
  plan(call, result, inputs, Formula::kGrads, Formula::kUnitSlopes);
}

// Warns if an input has an element for each term that was meant, but broadcasts to more, as [B]
// does against [B, 1]. Predictions with equally many dimensions are left alone: those ask for all
// pairs.
void warn_of_stray_broadcast(const Call& call, Arguments inputs, int predictions);

// The sweep that gives the terms, and the gradients of the inputs that are not broadcast. `last`
// stands in for the last input, if it is defined.
Work work_of(const Pass& pass, Arguments inputs, c10::IntArrayRef shape, const Tensor& last = {});

// The rows whose SlopeSum goes into `sums`.
Work slope_rows_of(const Pass& pass, Arguments inputs, const Tensor& sums, int64_t dim);

// The same sweep, reading one of its inputs and nothing else.
Work only_input(const Work& work, int input);

// Makes the inputs read as the formula asks.
template <class Formula>
Work adapted_to(Work work) {
  if constexpr (Formula::kOneIfAbsent >= 0) {
    work.inputs[Formula::kOneIfAbsent].fill = 1;
  }
  if constexpr (Formula::kSignInput >= 0) {
    work.inputs[Formula::kSignInput].read_as_signs();
  }
  return work;
}

// The marks of Blanks, all 0; undefined where they would not pay.
Tensor blanks_for(const Pass& pass, const Work& work, int input);

template <class Formula, class Side>
void launch(const Pass& pass, Part<Formula> main, const SideParts<Side>& sides) {
  Job job = job_of(pass);
  Tensor blanks;
  on_backend(pass.call, pass.plan.device, [&]<Backend kTarget>() {
    if constexpr (Formula::kCountedInput >= 0) {
      find_divisor_first(job, [&](const Job& weighing) {
        blanks = blanks_for(pass, main.work, Formula::kCountedInput);
        main.blanks.marks = blanks.defined() ? cell_of(blanks).data : nullptr;
        Part<CountOnes> weights{{}, only_input(main.work, Formula::kCountedInput), main.blanks};
        PointwiseKernels<kTarget, CountOnes, void>::run(weighing, weights, {});
      });
    }
    PointwiseKernels<kTarget, Formula, Side>::run(job, main, sides);
  });
}

// For a formula whose inputs all have one shape.
template <class Formula>
void run(const Pass& pass, const Formula& formula, Arguments inputs) {
  const c10::IntArrayRef shape = concrete(pass.plan.terms.shape);
  launch<Formula, void>(pass, {formula, adapted_to<Formula>(work_of(pass, inputs, shape))}, {});
}

// For a formula whose inputs broadcast. The loss also instantiates RowKernels of its SlopeSum.
template <class Formula>
void run_broadcast(const Pass& pass, const Formula& formula, Arguments inputs) {
  const c10::IntArrayRef shape = concrete(pass.plan.terms.shape);
  bool sweeps = pass.is_forward();
  for (int i = 0; i < Formula::kGrads; ++i) {
    const Tensor& grad = pass.grads.at(inputs[i]);
    if (grad.defined() && is_broadcast(grad, shape)) {
      Job job = job_of(pass);
      job.loss = true;
      job.gradients = false;
      sum_into(pass, grad, shape, [&](const Tensor& sums, int64_t dim) {
        run_rows(pass, job, adapted_to<Formula>(slope_rows_of(pass, inputs, sums, dim)),
                 SlopeSum<Formula>{{}, formula, i});
      });
    } else {
      sweeps = sweeps || grad.defined();
    }
  }
  if (sweeps) {
    run(pass, formula, inputs);
  }
}

template <class Formula>
Values<Expr, Formula::kInputs> expressions(const Call& call, const Plan& plan, Arguments inputs) {
  Values<Expr, Formula::kInputs> values;
  for (int i = 0; i < Formula::kInputs; ++i) {
    const auto read = i == Formula::kSignInput ? promoted_signs : promoted;
    values[i] = call.has(inputs[i]) ? Expr(read(call, plan, inputs[i]))
                                    : Expr(i == Formula::kOneIfAbsent ? 1 : 0);
  }
  return values;
}

template <class Formula>
std::vector<Tensor> composite(const Call& call, const Plan& plan, const Formula& formula,
                              Arguments inputs) {
  const auto values = expressions<Formula>(call, plan, inputs);
  return {
      reduce(call, plan, value_at(formula, values).tensor(), weight_at(formula, values).tensor())};
}

// Weighted's own `value` will not do for autograd, which would find 0 * NaN behind a weight of 0,
// and no gradient for that weight. So only the terms that are not finite are hidden, at their
// inputs.
template <class Formula>
std::vector<Tensor> composite(const Call& call, const Plan& plan, const Weighted<Formula>& weighted,
                              Arguments inputs) {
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
