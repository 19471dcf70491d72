// The row distance family on the host. Rows are the last dimension.
#pragma once

#include "ops/dispatch/expr.h"
#include "ops/families/distance/contract.h"
#include "ops/families/rows/host.h"

namespace lossops::distance {

// What is compared, and how.
struct Metric {
  TensorArgs inputs;
  int pairs;  // The formula looks at only this many of the first pairs.
  double p;
  double eps;
};

// The width that a pair broadcasts to. Each pair has its own, as in PyTorch.
c10::SymInt width_of(const Call& call, const Metric& metric, int pair);

void plan(const Call& call, Plan& plan, const Metric& metric);

// Lays the operands out for `launch`, then sums the gradients of broadcast inputs. `target` holds a
// sign for each row, if it is defined.
void launch_rows(const Invocation& invocation, TensorArgs inputs, const Tensor& target,
                 c10::function_ref<void(const KernelArgs&)> launch);

template <class Norm, class Formula>
void run(const Invocation& invocation, const DistanceProgram<Norm, Formula>& program,
         TensorArgs inputs, const Tensor& target = {}) {
  launch_rows(invocation, inputs, target, [&](const KernelArgs& args) {
    run_rows(invocation, flags_of(invocation), args, program);
  });
}

// What follows builds the composite from ATen operators.
using PairTensors = c10::SmallVector<Tensor, pairs_of(kMaxGrads)>;

// Each difference has a last dimension, and includes `eps`.
PairTensors differences(const Call& call, const Plan& plan, const Metric& metric);

Tensor norm_of(const Tensor& difference, double p);

template <class Formula>
Tensor losses(const Formula& formula, const PairTensors& differences, double p,
              const Expr& target = {}) {
  Array<Expr, pairs_of(Formula::kInputs)> distances;
  for (size_t pair = 0; pair < differences.size(); ++pair) {
    distances[static_cast<int>(pair)] = Expr(norm_of(differences[pair], p));
  }
  return apply([&](const auto&... d) { return formula.value(target, d...); }, distances).tensor();
}

}  // namespace lossops::distance
