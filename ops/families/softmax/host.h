// The row softmax family on the host. Its arguments mean what they do in F.cross_entropy.
#pragma once

#include "ops/dispatch/composite.h"
#include "ops/families/rows/host.h"
#include "ops/families/softmax/contract.h"
#include "ops/families/softmax/soft_targets.h"

namespace lossops::softmax {

// The arguments that every loss of this family has.
struct Arguments {
  TensorArg input;
  TensorArg target;
  TensorArg weight;
  IntArg ignore_index;
  FloatArg label_smoothing;

  consteval explicit Arguments(const Schema& schema)
      : input(schema.tensor("input")),
        target(schema.tensor("target")),
        weight(schema.tensor("weight")),
        ignore_index(schema.integer("ignore_index")),
        label_smoothing(schema.number("label_smoothing")) {}
};

void plan(const Call& call, Plan& plan, const Arguments& at);

void warn_of_values(const Call& call, const Arguments& at);

struct Launch {
  KernelFlags flags;
  KernelArgs args;
  Tensor stats;
  int inputs;  // The SoftmaxProgram takes this many inputs.
  double label_share;
  double uniform_share;
};

// `gradient` is the argument whose gradient the launch writes, if the invocation wants it.
Launch prepare(const Invocation& invocation, const Arguments& at, TensorArg gradient);

template <class Formula>
void run(const Invocation& invocation, const Formula& formula, const Arguments& at) {
  if (invocation.grads.at(at.target).defined()) {
    Invocation without_stats = invocation;  // The saved stats belong to the SoftmaxProgram.
    without_stats.stats = {};
    Launch launch = prepare(without_stats, at, at.target);
    launch.args.inputs[2].fill = 1;
    // Float kernels write no double, and the target's type is free to be wider than the logits'.
    launch.flags.in_double |= invocation.grads.at(at.target).scalar_type() == at::kDouble;
    run_rows(
        invocation, launch.flags, launch.args,
        SoftTargetProgram<Formula>{{}, {{}, formula, launch.label_share, launch.uniform_share}});
  }
  if (!invocation.is_forward() && !invocation.grads.at(at.input).defined()) {
    return;
  }
  const auto [flags, args, stats, inputs, label_share, uniform_share] =
      prepare(invocation, at, at.input);
  if (inputs == 1) {
    run_rows(invocation, flags, args,
             SoftmaxProgram<Formula, 1>{{}, formula, label_share, uniform_share});
  } else if (inputs == 2) {
    run_rows(invocation, flags, args,
             SoftmaxProgram<Formula, 2>{{}, formula, label_share, uniform_share});
  } else {
    run_rows(invocation, flags, args,
             SoftmaxProgram<Formula, 3>{{}, formula, label_share, uniform_share});
  }
}

// The sums of contract.h for each row, from ATen operators.
struct RowSums {
  Expr nll;
  Expr one_minus_pt;
  Tensor weight;
};

RowSums row_sums(const Call& call, const Plan& plan, const Arguments& at);

// The functions of a Loss. `formula_of(call)` checks the options and returns the formula.
template <auto formula_of, const Arguments& kArguments>
struct Family {
  static void plan(const Call& call, Plan& plan) {
    [[maybe_unused]] const IsSoftmaxFormula auto checked = formula_of(call);
    softmax::plan(call, plan, kArguments);
  }

  static void run(const Invocation& invocation) {
    softmax::run(invocation, formula_of(invocation.call), kArguments);
  }

  static std::vector<Tensor> composite(const Call& call, const Plan& plan) {
    const RowSums sums = row_sums(call, plan, kArguments);
    const Expr losses = formula_of(call).value(sums.nll, sums.one_minus_pt);
    return {reduce(call, plan, losses.tensor(), sums.weight)};
  }

  static void warn_of_values(const Call& call) { softmax::warn_of_values(call, kArguments); }
};

}  // namespace lossops::softmax
