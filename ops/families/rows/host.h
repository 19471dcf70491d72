// What the families that run on the row kernels share on the host.
#pragma once

#include "ops/dispatch/launch.h"
#include "ops/families/rows/contract.h"

namespace lossops {

template <IsRowProgram Program>
void run_rows(const Invocation& invocation, const KernelFlags& flags, const KernelArgs& args,
              const Program& program) {
  on_backend(invocation.call, invocation.plan.device, [&]<Backend kBackendTag>() {
    RowKernels<kBackendTag, Program>::run(flags, args, program);
  });
}

// Makes forward save `count` stats for each row, if rows are wide enough for that to pay.
void plan_row_stats(Plan& plan, const c10::SymInt& width, int count);

// Binds the invocation's losses, grad_output and stats, and finishes the layout. Returns the stats,
// which must outlive the launch.
[[nodiscard]] Tensor finish_rows(Layout& layout, KernelArgs& args, const Invocation& invocation);

bool is_broadcast(const Tensor& tensor, c10::IntArrayRef shape);

// Sums something of `shape` into the gradient of an input that was broadcast to it, a dimension at
// a time and in a fixed order. `sum_first` does the longest dimension, into the tensor it is given.
void sum_into(const Invocation& invocation, const Tensor& grad, c10::IntArrayRef shape,
              c10::function_ref<void(const Tensor& sums, int64_t dim)> sum_first);
void sum_into(const Invocation& invocation, const Tensor& grad, const Tensor& full);

}  // namespace lossops
