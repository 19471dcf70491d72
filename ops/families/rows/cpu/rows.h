// Row programs on the CPU. Wide rows go one at a time, with a vector's lanes along the row. Narrow
// rows, and rows whose neighbours in memory are other rows, go a few vectors of rows at a time.
#pragma once

#include <initializer_list>
#include <utility>

#include "ops/families/rows/contract.h"
#include "ops/families/rows/cpu/row_group.h"

namespace lossops {
namespace cpu {
inline namespace LOSSOPS_ISA {

// Exchanges the two dimensions of the rows.
LOSSOPS_INLINE void transpose_rows(KernelArgs& args) {
  const auto transpose = [](auto& values) { std::swap(values[0], values[1]); };
  transpose(args.sizes);
  for (Operand& input : args.inputs) {
    transpose(input.strides);
  }
  for (Operand& grad : args.grads) {
    transpose(grad.strides);
  }
  for (Operand* other : {&args.losses, &args.grad_output, &args.stats, &args.target}) {
    transpose(other->strides);
  }
}

template <class Real, class Program>
Sums run_row_tasks(const KernelFlags& flags, KernelArgs args, const Program& program) {
  using V = Vec<Real>;
  constexpr int64_t kMaxTaskSlices = 128;  // This limit bounds the rounding error of a lane's sum.
  const bool column_major = args.column_major || args.cols < kGroupColumns;
  // The positions of [N, C, 2] would leave most lanes idle, and a tiny image would not repay a
  // group's start. So the lanes go along N, and a task takes every position of its images, as they
  // share cache lines.
  constexpr int64_t kTinyImage = 128;  // This counts an image's inputs and its labels.
  int64_t positions = 1;
  if (column_major && args.dims == 2 && args.rows > 0 && 2 * args.sizes[0] <= args.sizes[1] &&
      (2 * args.sizes[0] <= V::kLanes || args.sizes[0] * (args.cols + 1) <= kTinyImage)) {
    positions = args.sizes[0];
    transpose_rows(args);
  }
  const int64_t rows_each = args.rows / positions;
  const int64_t slices = column_major ? group_slices(args.cols) : 1;
  const int64_t group_rows = column_major ? slices * V::kLanes : 1;
  const int64_t task_rows =
      group_rows * min(kMaxTaskSlices / slices,
                       ceil_div(kTaskElements, positions * group_rows * (args.cols + 1)));
  const Real scale =
      flags.gradients || Program::kScalesLosses ? gradient_scale<Memory, Real>(flags) : 0;
  return sum_tasks(ceil_div(rows_each, task_rows), [&](int64_t task) {
    Sums total{};
    for (int64_t first = 0; first < args.rows; first += rows_each) {
      Array<V, 2> sums{};
      const int64_t end = first + min(rows_each, (task + 1) * task_rows);
      for (int64_t row = first + task * task_rows; row < end;) {
        const int64_t left_in_run =
            args.dims > 1 ? args.sizes[0] - row % args.sizes[0] : group_rows;
        const auto rows = static_cast<int>(min(group_rows, min(end - row, left_in_run)));
        RowGroup<Real, Program>(args, program, row, rows, column_major).run(flags, scale, sums);
        row += rows;
      }
      total.losses += sums[0].total().lanes[0];
      total.weights += sums[1].total().lanes[0];
    }
    return total;
  });
}

}  // namespace LOSSOPS_ISA
}  // namespace cpu

template <Backend kBackendTag, class Program>
void RowKernels<kBackendTag, Program>::run(const KernelFlags& flags, const KernelArgs& args,
                                           const Program& program) {
  if (is_done<cpu::Memory>(flags)) {
    return;
  }
  using Narrow = std::conditional_t<Program::kAlwaysDouble, double, float>;
  const cpu::Sums sums = flags.in_double ? cpu::run_row_tasks<double>(flags, args, program)
                                         : cpu::run_row_tasks<Narrow>(flags, args, program);
  if (flags.reduces) {
    write_total<cpu::Memory>(flags, sums.losses, sums.weights);
  }
}

}  // namespace lossops
