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

// Checks logits whose classes are last, and returns their shape without the classes.
Shape rows_of_logits(const Call& call, TensorArg logits);

// Logits and their targets, which may be a call's own or scratch.
struct Rows {
  // The first input is the logits, and the target holds their labels or probabilities.
  LoopTensors tensors;
  int64_t ignore_index;
  double label_smoothing;
};

Rows rows_of(const Invocation& invocation, const Arguments& at);

struct Launch {
  KernelArgs args;
  int inputs;  // The SoftmaxProgram takes this many inputs.
  double label_share;
  double uniform_share;
};

// For one pass, this also finds the divisor.
Launch prepare(Rows rows, KernelFlags& flags);

// Gives the losses, the gradient of the logits or both, as `flags` say.
template <class Formula>
void run(const Rows& rows, KernelFlags flags, const Formula& formula) {
  const at::Device device = rows.tensors.inputs[0].device();
  const auto [args, inputs, label_share, uniform_share] = prepare(rows, flags);
  if (inputs == 1) {
    run_rows(device, flags, args,
             SoftmaxProgram<Formula, 1>{{}, formula, label_share, uniform_share});
  } else if (inputs == 2) {
    run_rows(device, flags, args,
             SoftmaxProgram<Formula, 2>{{}, formula, label_share, uniform_share});
  } else {
    run_rows(device, flags, args,
             SoftmaxProgram<Formula, 3>{{}, formula, label_share, uniform_share});
  }
}

template <class Formula>
void write_target_gradient(Rows rows, KernelFlags flags, const Formula& formula,
                           const Tensor& grad) {
  rows.tensors.grads[0] = grad;
  rows.tensors.stats.reset();  // The saved stats belong to the SoftmaxProgram.
  // Float kernels write no double, and the target's type is free to be wider than the logits'.
  flags.in_double |= grad.scalar_type() == at::kDouble;
  auto [args, inputs, label_share, uniform_share] = prepare(std::move(rows), flags);
  args.inputs[2].fill = 1;
  run_rows(grad.device(), flags, args,
           SoftTargetProgram<Formula>{{}, {{}, formula, label_share, uniform_share}});
}

// This is ATen's, but keeps a confident row's digits. See Note [The top class].
Tensor log_softmax(const Tensor& logits, int64_t dim);

// The sums of contract.h for each row, from ATen operators.
struct CompositeSums {
  Expr nll;
  Expr one_minus_pt;
  Tensor weight;
};

CompositeSums composite_sums(const Call& call, const Plan& plan, const Arguments& at);

// The functions of a Definition. `formula_of(call)` checks the options and returns the formula.
template <auto formula_of, const Arguments& kArguments>
struct Family {
  static void plan(const Call& call, Plan& plan) {
    [[maybe_unused]] const IsSoftmaxFormula auto checked = formula_of(call);
    softmax::plan(call, plan, kArguments);
  }

  static void run(const Invocation& invocation) {
    const Rows rows = rows_of(invocation, kArguments);
    const auto formula = formula_of(invocation.call);
    if (const Tensor& grad = invocation.grads.at(kArguments.target); grad.defined()) {
      write_target_gradient(rows, flags_of(invocation), formula, grad);
    }
    if (invocation.is_forward() || invocation.grads.at(kArguments.input).defined()) {
      softmax::run(rows, flags_of(invocation), formula);
    }
  }

  static std::vector<Tensor> composite(const Call& call, const Plan& plan) {
    const CompositeSums sums = composite_sums(call, plan, kArguments);
    const Expr losses = formula_of(call).value(sums.nll, sums.one_minus_pt);
    return {reduce(call, plan, losses.tensor(), sums.weight)};
  }

  static void warn_of_values(const Call& call) { softmax::warn_of_values(call, kArguments); }
};

}  // namespace lossops::softmax
