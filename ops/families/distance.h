// The row distance family on the host. Rows are the last dimension.
#pragma once

#include "ops/core/expr.h"
#include "ops/families/distance_program.h"
#include "ops/families/rows.h"

namespace lossops::distance {

// What is compared, and how.
struct Metric {
  Arguments inputs;
  int pairs;  // the first few, that the formula looks at
  double p;
  double eps;
};

// The width that a pair broadcasts to. Each pair has its own, as in PyTorch.
c10::SymInt width_of(const Call& call, const Metric& metric, int pair);

void plan(const Call& call, Plan& plan, const Metric& metric);

// Lays the work out for `launch`, then sums the gradients of broadcast inputs.
void sweep(const Pass& pass, Arguments inputs, const Tensor& target,
           c10::function_ref<void(const Work&)> launch);

template <class Norm, class Formula>
void run(const Pass& pass, const DistanceProgram<Norm, Formula>& program, Arguments inputs,
         const Tensor& target = {}) {
  sweep(pass, inputs, target,
        [&](const Work& work) { run_rows(pass, job_of(pass), work, program); });
}

// From ATen operators.
Values<Expr, pairs_of(kMaxGrads)> all_distances(const Call& call, const Plan& plan,
                                                const Metric& metric);

template <class Formula>
std::vector<Tensor> composite(const Call& call, const Plan& plan, const Formula& formula,
                              const Metric& metric, const Expr& target = {}) {
  const auto all = all_distances(call, plan, metric);
  Values<Expr, pairs_of(Formula::kInputs)> distances;
  std::copy_n(all.items, pairs_of(Formula::kInputs), distances.items);
  const Expr terms =
      spread([&](const auto&... d) { return formula.value(target, d...); }, distances);
  return {reduce(call, plan, terms.tensor())};
}

}  // namespace lossops::distance
