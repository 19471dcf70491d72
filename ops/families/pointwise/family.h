// The functions of a Definition, for any pointwise formula.
#pragma once

#include <variant>

#include "ops/families/pointwise/host.h"

namespace lossops::pointwise {

template <IsPointwiseFormula Formula, class Visit>
auto visit_formula(const Formula& formula, Visit visit) {
  return visit(formula);
}

template <IsPointwiseFormula... Formulas, class Visit>
auto visit_formula(const std::variant<Formulas...>& formulas, Visit visit) {
  return std::visit(visit, formulas);
}

// `formula_of(call)` checks the options and returns the formula, or a std::variant of those that it
// chooses between. `kInputs` lists the arguments that the formula takes, in its order.
template <auto formula_of, const auto& kInputs>
struct Family {
  static void plan(const Call& call, Plan& plan) {
    visit_formula(formula_of(call), [&]<class Formula>(const Formula& /*formula*/) {
      pointwise::plan<Formula>(call, plan, kInputs);
    });
  }

  // The predictions must have the shape of the losses.
  static void run(const Invocation& invocation) {
    visit_formula(formula_of(invocation.call), [&](const auto& formula) {
      pointwise::run(invocation, formula, loop_tensors_of(invocation, kInputs));
    });
  }

  // The predictions may broadcast, so the loss must also instantiate RowKernels of DerivativeSum.
  static void run_broadcast(const Invocation& invocation) {
    pointwise::run_broadcast(invocation, formula_of(invocation.call),
                             loop_tensors_of(invocation, kInputs));
  }

  static std::vector<Tensor> composite(const Call& call, const Plan& plan) {
    return visit_formula(formula_of(call), [&](const auto& formula) {
      return pointwise::composite(call, plan, formula, kInputs);
    });
  }

  static void check_binary_targets(const Call& call) {
    pointwise::check_binary_targets(call, kInputs);
  }

  static void warn_of_binary_targets(const Call& call) {
    pointwise::warn_of_binary_targets(call, kInputs);
  }

  static void warn_of_stray_broadcast(const Call& call) {
    pointwise::warn_of_stray_broadcast(call, kInputs, decltype(formula_of(call))::kGrads);
  }
};

}  // namespace lossops::pointwise
