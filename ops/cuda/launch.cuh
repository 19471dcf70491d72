// The loss's reduction, fused into the kernel that computes its terms.
//
// Each block sums its terms in double. One block finishes by itself. A grid that fits on the GPU at
// once is launched cooperatively and finishes after a grid barrier, so a small input still costs
// one launch. A larger grid leaves the finish to a second kernel. The order of the additions
// depends only on the shape of the launch: there are no atomics.
#pragma once

// Without this, libcu++ adds seconds to the build of every file.
#define _CG_LIMIT_INCLUDED_DEPENDENCIES
#include <cooperative_groups.h>

#include "ops/cuda/runtime.h"
#include "ops/cuda/thread_group.cuh"
#include "ops/kernel/reduction.h"

namespace lossops {

inline constexpr Backend kBackend = Backend::cuda;

namespace cuda {

using Sums = Array<double, 2>;  // These are the sums of the losses and of their weights.

struct GridReduction {
  KernelFlags flags;
  Sums* of_block;
  bool cooperative;
};

struct Memory {
  template <class Real>
  static LOSSOPS_INLINE Real get(const ScalarRef& scalar) {
    return scalar.data == nullptr ? static_cast<Real>(scalar.value)
                                  : load<Real>(scalar.data, scalar.type);
  }

  static LOSSOPS_INLINE void put(const ScalarRef& scalar, double value) {
    store(scalar.data, scalar.type, value);
  }

  [[noreturn]] static LOSSOPS_INLINE void reject(IndexName name, int64_t index, int64_t limit) {
    reject_index(name, index, limit);
  }

  [[noreturn]] static LOSSOPS_INLINE void reject(IndexName name, double label) {
    reject_fraction(name, label);
  }
};

LOSSOPS_INLINE Sums sum_blocks(const Sums* of_block, int blocks) {
  Sums sums{};
#pragma unroll 4
  for (int block = threadIdx.x; block < blocks; block += blockDim.x) {
    const double2 pair = __ldcg(reinterpret_cast<const double2*>(of_block + block));
    sums[0] += pair.x;
    sums[1] += pair.y;
  }
  return ThreadGroup(blockDim.x).total(sums);
}

// This is not inlined, so that it does not affect how a kernel's registers are allocated.
static __device__ __noinline__ void sum_grid(const GridReduction& reduction, double losses,
                                             double weights) {
  Sums sums{losses, weights};
  sums = ThreadGroup(blockDim.x).total(sums);
  if (gridDim.x > 1) {
    if (threadIdx.x == 0) {
      reduction.of_block[blockIdx.x] = sums;
    }
    if (!reduction.cooperative) {
      return;
    }
    cooperative_groups::this_grid().sync();
    if (blockIdx.x > 0) {
      return;
    }
    sums = sum_blocks(reduction.of_block, gridDim.x);
  }
  if (threadIdx.x == 0) {
    write_total<Memory>(reduction.flags, sums[0], sums[1]);
  }
}

// Every thread of the grid calls this last, with the sums of its own terms.
LOSSOPS_INLINE void grid_reduce(const GridReduction& reduction, const Sums& sums) {
  if (reduction.flags.reduces) {
    sum_grid(reduction, sums[0], sums[1]);
  }
}

struct Grid {
  int64_t blocks;  // The input would fill this many blocks. A kernel loops if it gets fewer.
  int threads;
  size_t shared_bytes = 0;
  // Each block that sums costs a little, and makes the finish longer.
  int max_summing_per_multiprocessor = 64;
  // The kernel's launch bounds guarantee this many blocks on an SM.
  int resident_per_multiprocessor = 1;
};

// Launches `kernel`, whose first parameter is a GridReduction, and whatever else finishes that.
void launch_reduce(const void* kernel, const KernelFlags& flags, Grid grid, void** arguments);

template <class... Parameters>
void launch_reduce(void (*kernel)(GridReduction, Parameters...), const KernelFlags& flags,
                   Grid grid, const std::type_identity_t<Parameters>&... arguments) {
  void* addresses[] = {nullptr, const_cast<Parameters*>(&arguments)...};
  launch_reduce(reinterpret_cast<const void*>(kernel), flags, grid, addresses);
}

// Lets `kernel` take up to `max_bytes` of shared memory, and returns how many of its blocks then
// run on a multiprocessor at once.
int blocks_that_fit(const void* kernel, int threads, size_t shared_bytes, int max_bytes);

// Launches a kernel that sums nothing, if it has any blocks.
template <class... Parameters>
void launch(void (*kernel)(Parameters...), int64_t blocks, int threads,
            const std::type_identity_t<Parameters>&... arguments) {
  void* addresses[] = {const_cast<std::remove_const_t<Parameters>*>(&arguments)...};
  if (blocks > 0) {
    check(cudaLaunchKernel(reinterpret_cast<const void*>(kernel), static_cast<unsigned>(blocks),
                           threads, addresses, 0, current_stream()));
  }
}

// A kernel that loops over its input gets at most this many blocks.
inline constexpr int64_t kMaxBlocks = 1 << 20;

}  // namespace cuda
}  // namespace lossops
