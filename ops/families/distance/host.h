// The row distance family on the host. Rows are the last dimension.
#pragma once

#include <cmath>

#include "ops/dispatch/composite.h"
#include "ops/families/distance/contract.h"
#include "ops/families/rows/host.h"

namespace lossops::distance {

// What is compared, and how.
struct Metric {
  TensorArgs inputs;
  int pairs;  // The formula looks at only this many of the first pairs.
  double p;
  double eps;
  std::optional<TensorArg> target{};  // This argument holds a sign for each row.
};

// The width that a pair broadcasts to. Each pair has its own, as in PyTorch.
c10::SymInt width_of(const Call& call, const Metric& metric, int pair);

void plan(const Call& call, Plan& plan, const Metric& metric);

// Lays the operands out for `launch`, then sums the gradients of broadcast inputs.
void launch_rows(const Invocation& invocation, const Metric& metric,
                 c10::function_ref<void(const KernelArgs&)> launch);

// What follows builds the composite from ATen operators.
using PairTensors = c10::SmallVector<Tensor, pairs_of(kMaxGrads)>;

// Each difference has a last dimension, and includes `eps`.
PairTensors differences(const Call& call, const Plan& plan, const Metric& metric);

Tensor norm_of(const Tensor& difference, double p);

// The functions of a Definition. `formula_of(call)` and `metric_of(call)` check the options, and
// return the formula and the Metric.
template <auto formula_of, auto metric_of>
class Family {
 public:
  static void plan(const Call& call, Plan& plan) {
    [[maybe_unused]] const IsDistanceFormula auto checked = formula_of(call);
    distance::plan(call, plan, metric_of(call));
  }

  // The loss must instantiate RowKernels for all three norms.
  static void run(const Invocation& invocation) {
    const double p = metric_of(invocation.call).p;
    if (p == 2) {
      run_euclidean(invocation);
    } else if (p == 1) {
      run_with(invocation, ManhattanNorm());
    } else {
      run_with(invocation, AnyNorm{p, std::isinf(p)});
    }
  }

  static void run_euclidean(const Invocation& invocation) { run_with(invocation, EuclideanNorm()); }

  static std::vector<Tensor> composite(const Call& call, const Plan& plan) {
    const Tensor unreduced = losses(call, plan, differences(call, plan, metric_of(call)));
    return {reduce(call, plan, unreduced).to(plan.losses.type)};
  }

  static Tensor losses(const Call& call, const Plan& plan, const PairTensors& differences) {
    const Metric metric = metric_of(call);
    const Expr target = metric.target ? Expr(promoted_signs(call, plan, *metric.target)) : Expr();
    Array<Expr, pairs_of(Formula::kInputs)> distances;
    for (int pair = 0; pair < metric.pairs; ++pair) {
      distances[pair] = Expr(norm_of(differences[pair], metric.p));
    }
    const Formula formula = formula_of(call);
    return apply([&](const auto&... d) { return formula.value(target, d...); }, distances).tensor();
  }

 private:
  using Formula = std::invoke_result_t<decltype(formula_of), const Call&>;

  template <class Norm>
  static void run_with(const Invocation& invocation, Norm norm) {
    const Metric metric = metric_of(invocation.call);
    const DistanceProgram<Norm, Formula> program{{}, norm, formula_of(invocation.call), metric.eps};
    launch_rows(invocation, metric, [&](const KernelArgs& args) {
      run_rows(invocation.plan.device, flags_of(invocation), args, program);
    });
  }
};

}  // namespace lossops::distance
