#include "ops/detection/indexed_l1/args.h"
#include "ops/detection/shared/cuda/regression.cuh"

namespace lossops {
namespace cuda {
namespace {

constexpr int kThreads = 256;

// Each slot gets at least one thread, so that every index is checked and counted.
LOSSOPS_ANYWHERE int64_t threads_per_slot(const Extent& map) {
  return map.channels > 0 ? map.channels : 1;
}

__global__ void __launch_bounds__(kThreads)
    indexed_l1_kernel(const __grid_constant__ GridReduction reduction,
                      const __grid_constant__ Regression<IndexedTargets> regression,
                      const __grid_constant__ View losses) {
  const int64_t per_slot = threads_per_slot(regression.map);
  Sums sums{};
  for (int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
       i < regression.map.images * regression.slots * per_slot;
       i += int64_t{gridDim.x} * kThreads) {
    const int64_t image = i / per_slot / regression.slots;
    const int64_t slot = i / per_slot % regression.slots;
    const int64_t channel = i % per_slot;
    const int64_t cell = regression.source.cell<Memory>(image, slot);
    const bool counts = cell >= 0 && channel < regression.map.channels;
    const double term = counts ? slot_loss(regression, image, slot, channel, cell) : 0;
    sums[0] += term;
    sums[1] += cell >= 0 && channel == 0 ? 1 : 0;
    if (losses.data != nullptr) {
      Memory::put(losses.at(image, slot, channel), term);
    }
  }
  grid_reduce(reduction, sums);
}

__global__ void __launch_bounds__(kScatterThreads, 4)
    indexed_l1_gradient_kernel(const __grid_constant__ Regression<IndexedTargets> regression) {
  __shared__ ScatterRange range;
  for (int64_t item = blockIdx.x; item < scatter_items(regression); item += gridDim.x) {
    scatter_gradient(regression, item, range);
  }
}

}  // namespace
}  // namespace cuda

template <Backend kBackendTag>
void IndexedL1Kernels<kBackendTag>::run(const Regression<IndexedTargets>& regression,
                                        const View& losses) {
  using namespace cuda;
  if (regression.flags.gradients) {
    return launch(indexed_l1_gradient_kernel, min(scatter_items(regression), kMaxBlocks),
                  kScatterThreads, regression);
  }
  const int64_t threads =
      regression.map.images * regression.slots * threads_per_slot(regression.map);
  launch_reduce(indexed_l1_kernel, regression.flags,
                {ceil_div<int64_t>(threads, kThreads), kThreads}, regression, losses);
}

template struct IndexedL1Kernels<kBackend>;

}  // namespace lossops
