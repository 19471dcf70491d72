// The L1 loss at slots, on CUDA. For the gradient, a block owns a range of one plane's cells, sums
// the slots that fall there, and writes the whole range, so there is no separate pass for the
// zeros.
#pragma once

#include "ops/cuda/launch.cuh"
#include "ops/detection/shared/regression.h"

namespace lossops::cuda {

template <class Source>
LOSSOPS_INLINE double slot_loss(const Regression<Source>& regression, int64_t image, int64_t slot,
                                int64_t channel, int64_t cell) {
  const auto [target, weight] = regression.source.template target<Memory>(image, slot, channel);
  const auto input = Memory::get<double>(regression.map.at(regression.input, image, channel, cell));
  return WeightedL1::value(input, target, weight);
}

// `scale` is the gradient scale of the regression's flags.
template <class Source>
LOSSOPS_INLINE double slot_gradient(const Regression<Source>& regression, int64_t image,
                                    int64_t slot, int64_t channel, int64_t cell, double scale) {
  const auto [target, weight] = regression.source.template target<Memory>(image, slot, channel);
  const auto input = Memory::get<double>(regression.map.at(regression.input, image, channel, cell));
  return mul_no_nan(WeightedL1::derivative(input, target, weight),
                    Memory::get<double>(regression.grad_output.at(image, slot, channel)) * scale);
}

inline constexpr int kScatterThreads = 256;
static_assert(kScatterCells % kScatterThreads == 0);

struct ScatterRange {
  double sums[kScatterCells];
  uint32_t first_writer[kScatterCells];  // Each is the first thread that waits to add to that cell.

  static constexpr uint32_t kNone = ~0U;

  // All threads call this, those with nothing to add with a negative `at`. Those that share a cell
  // take turns in their order, so that the sum is the same on every run.
  LOSSOPS_INLINE void add(int at, double value) {
    while (__syncthreads_or(at >= 0)) {
      if (at >= 0) {
        atomicMin(first_writer + at, threadIdx.x);
      }
      __syncthreads();
      const bool first = at >= 0 && first_writer[at] == threadIdx.x;
      __syncthreads();
      if (first) {
        sums[at] += value;
        first_writer[at] = kNone;
        at = -1;
      }
    }
  }
};

template <class Source>
LOSSOPS_ANYWHERE int64_t scatter_items(const Regression<Source>& regression) {
  const Extent& map = regression.map;
  return regression.grad.data == nullptr
             ? 0
             : map.images * map.channels * ceil_div<int64_t>(map.cells(), kScatterCells);
}

// All threads of a block call this.
template <class Source>
__device__ __noinline__ void scatter_gradient(const Regression<Source>& regression, int64_t item,
                                              ScatterRange& range) {
  __builtin_assume(__isShared(&range));
  const Extent& map = regression.map;
  const View& grad = regression.grad;
  const auto ranges = ceil_div<int64_t>(map.cells(), kScatterCells);
  const int64_t plane = item / ranges;
  const int64_t image = plane / map.channels;
  const int64_t channel = plane - image * map.channels;
  const int64_t first = (item - plane * ranges) * kScatterCells;
  const int count = min<int64_t>(kScatterCells, map.cells() - first);
  const auto scale = gradient_scale<Memory, double>(regression.flags);
  __syncthreads();  // The block may have just read this memory.
  for (int i = threadIdx.x; i < count; i += kScatterThreads) {
    range.sums[i] = 0;
    range.first_writer[i] = ScatterRange::kNone;
  }
  const Buckets& by_range = regression.by_range;
  const int64_t bucket = image * ranges + first / kScatterCells;
  const int64_t earlier_slots = image * regression.slots;
  const int64_t end = by_range.start_or(bucket + 1, earlier_slots + regression.slots);
  for (int64_t i = by_range.start_or(bucket, earlier_slots) + threadIdx.x; i - threadIdx.x < end;
       i += kScatterThreads) {
    const int64_t slot = i < end ? by_range.item_at(i) - earlier_slots : 0;
    const int64_t cell = i < end ? regression.source.template cell<Memory>(image, slot) : -1;
    const bool ours = cell >= first && cell < first + count;
    const double value = ours ? slot_gradient(regression, image, slot, channel, cell, scale) : 0;
    // Loaders pad with slots of weight 0 in one cell, and those need not wait for a turn.
    range.add(value != 0 ? cell - first : -1, value);
  }
  // A store could alias the view, so the loop would otherwise read its strides for every cell.
  const int64_t stride = grad.strides[3];
  const bool evenly_spaced = map.has_evenly_spaced_cells(grad);
  const Type type = grad.type;
  char* start = grad.address(image, channel, 0, first);
  for (int i = threadIdx.x; i < count; i += kScatterThreads) {
    char* at = evenly_spaced ? start + i * stride : map.at(grad, image, channel, first + i).data;
    type == Type::f64 ? write(at, range.sums[i])
                      : store(at, type, static_cast<float>(range.sums[i]));
  }
}

}  // namespace lossops::cuda
