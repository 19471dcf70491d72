// The row distance family on the host. Rows are the last dimension.
#pragma once

#include "ops/core/expr.h"
#include "ops/families/distance_program.h"
#include "ops/families/rows.h"

namespace lossops::distance {

// `inputs` are the arguments whose rows are compared; `p` is the norm's.
void plan(const Call& call, Plan& plan, Arguments inputs, double p);

// Lays the work out for `launch`, then sums the gradients of broadcast inputs.
void sweep(const Pass& pass, Arguments inputs, const Tensor& target,
           c10::function_ref<void(const Work&)> launch);

template <class Norm, class Formula>
void run(const Pass& pass, const DistanceProgram<Norm, Formula>& program, Arguments inputs,
         const Tensor& target = {}) {
  sweep(pass, inputs, target,
        [&](const Work& work) { run_rows(pass, job_of(pass), work, program); });
}

// The distance between one pair of the inputs, from ATen operators.
Expr between(const Call& call, const Plan& plan, Arguments inputs, int pair, double p, double eps);

template <class Formula>
std::vector<Tensor> composite(const Call& call, const Plan& plan, const Formula& formula,
                              Arguments inputs, double p, double eps, const Expr& target = {}) {
  Values<Expr, pairs_of(Formula::kInputs)> distances;
  for (int pair = 0; pair < pairs_of(Formula::kInputs); ++pair) {
    distances[pair] = between(call, plan, inputs, pair, p, eps);
  }
  const Expr terms =
      spread([&](const auto&... d) { return formula.value(target, d...); }, distances);
  return {reduce(call, plan, terms.tensor())};
}

}  // namespace lossops::distance
