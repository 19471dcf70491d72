// What the families that run on the row kernels share on the host.
#pragma once

#include "ops/dispatch/launch.h"
#include "ops/families/rows/contract.h"

namespace lossops {

template <IsRowProgram Program>
void run_rows(at::Device device, const KernelFlags& flags, const KernelArgs& args,
              const Program& program) {
  on_backend(device, [&]<Backend kBackendTag>() {
    RowKernels<kBackendTag, Program>::run(flags, args, program);
  });
}

// Makes forward save `count` stats for each row, if rows are wide enough for that to pay.
void plan_row_stats(Plan& plan, const c10::SymInt& width, int count);

// Does what loop_tensors_of does, with the contiguous stats that the row kernels need.
LoopTensors row_tensors_of(const Invocation& invocation, TensorArgs inputs);

bool is_broadcast(const Tensor& tensor, c10::IntArrayRef shape);

// Sums something of `shape` into the gradient of an input that was broadcast to it, a dimension at
// a time and in a fixed order. `sum_first` does the longest dimension, into a tensor that lacks it.
void sum_into(const Invocation& invocation, const Tensor& grad, c10::IntArrayRef shape,
              c10::function_ref<void(const Tensor& sums, int64_t dim)> sum_first);
void sum_into(const Invocation& invocation, const Tensor& grad, const Tensor& full);

}  // namespace lossops
