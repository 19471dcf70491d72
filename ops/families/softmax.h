// The row softmax family on the host. Its arguments mean what they do in F.cross_entropy.
#pragma once

#include "ops/core/expr.h"
#include "ops/families/rows.h"
#include "ops/families/soft_target_program.h"
#include "ops/families/softmax_program.h"

namespace lossops::softmax {

// Where they are in the loss's schema.
struct Positions {
  int input;
  int target;
  int weight;
  int ignore_index;
  int label_smoothing;
};

void plan(const Call& call, Plan& plan, const Positions& at);

void warn_of_values(const Call& call, const Positions& at);

struct Sweep {
  Job job;
  Work work;
  Tensor notes;
  int inputs;  // of the SoftmaxProgram
  double kept;
  double shared;
};

// `gradient` is the argument whose gradient the sweep writes, if the pass wants it.
Sweep prepare(const Pass& pass, const Positions& at, int gradient);

template <class Formula>
void run(const Pass& pass, const Formula& formula, const Positions& at) {
  if (pass.grads.at(at.target).defined()) {
    Pass without_notes = pass;  // They are another program's.
    without_notes.notes = {};
    Sweep sweep = prepare(without_notes, at, at.target);
    sweep.work.inputs[2].fill = 1;
    // Float kernels write no double, and the target's type is free to be wider than the logits'.
    sweep.job.in_double |= pass.grads.at(at.target).scalar_type() == at::kDouble;
    run_rows(pass, sweep.job, sweep.work,
             SoftTargetProgram<Formula>{{}, {{}, formula, sweep.kept, sweep.shared}});
  }
  if (!pass.is_forward() && !pass.grads.at(at.input).defined()) {
    return;
  }
  const auto [job, work, notes, inputs, kept, shared] = prepare(pass, at, at.input);
  if (inputs == 1) {
    run_rows(pass, job, work, SoftmaxProgram<Formula, 1>{{}, formula, kept, shared});
  } else if (inputs == 2) {
    run_rows(pass, job, work, SoftmaxProgram<Formula, 2>{{}, formula, kept, shared});
  } else {
    run_rows(pass, job, work, SoftmaxProgram<Formula, 3>{{}, formula, kept, shared});
  }
}

// For each row, from ATen operators: see softmax_program.h.
struct RowSums {
  Expr surprise;
  Expr miss;
  Tensor weight;
};

RowSums row_sums(const Call& call, const Plan& plan, const Positions& at);

template <class Formula>
std::vector<Tensor> composite(const Call& call, const Plan& plan, const Formula& formula,
                              const Positions& at) {
  const RowSums sums = row_sums(call, plan, at);
  return {reduce(call, plan, formula.value(sums.surprise, sums.miss).tensor(), sums.weight)};
}

}  // namespace lossops::softmax
