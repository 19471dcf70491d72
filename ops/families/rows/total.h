// The last step of a loss whose kernels leave each row's term in memory.
#pragma once

#include "ops/kernel/args.h"

namespace lossops {

// Each row has its loss and its share of the divisor. cpu.cpp and cuda.cu define this.
template <Backend kBackendTag>
struct TotalKernels {
  static void run(const KernelFlags& flags, const Array<double, 2>* rows, int64_t count);
};

}  // namespace lossops
