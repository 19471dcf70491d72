// The thread group of a row operation on a GPU is one block.
#pragma once

#include <algorithm>
#include <bit>

#include "ops/cuda/launch.cuh"
#include "ops/mining/row_ops/kernels.h"

namespace lossops::mining {

using cuda::kWarp;

inline constexpr int kThreads = 256;
inline constexpr int kWarps = kThreads / kWarp;
inline constexpr unsigned kEveryLane = ~0U;

// No value may be NaN.
template <class Real>
LOSSOPS_INLINE Candidate<Real> best_in_warp(Candidate<Real> best) {
  LOSSOPS_NO_UNROLL
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    best.consider({__shfl_xor_sync(kEveryLane, best.value, distance),
                   __shfl_xor_sync(kEveryLane, best.index, distance)});
  }
  return best;
}

#if __CUDA_ARCH__ >= 800
LOSSOPS_INLINE Candidate<float> best_in_warp(Candidate<float> own) {
  // Turns a float's bits into an integer that sorts alike, and back.
  const auto flip = [](int bits) { return bits ^ ((bits >> 31) & 0x7fffffff); };
  const int top = __reduce_max_sync(kEveryLane, flip(__float_as_int(own.value)));
  const float value = __int_as_float(flip(top));
  return {value, __reduce_min_sync(kEveryLane, own.value == value ? own.index : kNone)};
}
#endif

template <class Real>
struct Block : cuda::ThreadGroup {
  using Memory = cuda::Memory;
  using V = Real;
  static constexpr int kLanes = 1;
  static constexpr int kInFlight = 4;

  struct ScanResult {
    int before;  // This is the sum over the earlier lanes.
    int all;
  };

  LOSSOPS_INLINE Block() : cuda::ThreadGroup(blockDim.x) {}

  LOSSOPS_INLINE void sync() const { __syncthreads(); }

  template <int kCount>
  LOSSOPS_INLINE Array<Candidate<Real>, kCount> best(Array<Candidate<Real>, kCount> own) const {
    __shared__ Array<Candidate<Real>, kCount> of_warp[kWarps];
    const int warps = size() / kWarp;
    LOSSOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      own[i] = best_in_warp(own[i]);
    }
    if (lane() % kWarp == 0) {
      of_warp[lane() / kWarp] = own;
    }
    sync();
    LOSSOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      own[i] = best_in_warp(of_warp[lane() & (warps - 1)][i]);
    }
    sync();
    return own;
  }

  LOSSOPS_INLINE ScanResult exclusive_scan(int own) const {
    __shared__ int of_warp[kWarps];
    int through = own;
    LOSSOPS_UNROLL
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const int earlier = __shfl_up_sync(kEveryLane, through, distance);
      through += lane() % kWarp >= distance ? earlier : 0;
    }
    if (lane() % kWarp == kWarp - 1) {
      of_warp[lane() / kWarp] = through;
    }
    sync();
    ScanResult total{through - own, 0};
    for (int warp = 0; warp < size() / kWarp; ++warp) {
      total.before += warp < lane() / kWarp ? of_warp[warp] : 0;
      total.all += of_warp[warp];
    }
    sync();
    return total;
  }

  // Sorts by rising value, and ends with a barrier. It is a bitonic network whose comparators all
  // point one way, so that those beyond `count` can be left out.
  LOSSOPS_INLINE void sort(Candidate<Real>* items, int count) const {
    for (int run = 1; run < count; run *= 2) {
      for (int distance = run; distance > 0; distance /= 2) {
        for (int pair = lane();; pair += size()) {
          const int low = 2 * pair - (pair & (distance - 1));
          if (low >= count) {
            break;
          }
          const int high = low ^ (distance == run ? 2 * run - 1 : distance);
          if (high < count) {
            const Candidate<Real> first = items[low];
            const Candidate<Real> second = items[high];
            if (second.value < first.value) {
              items[low] = second;
              items[high] = first;
            }
          }
        }
        sync();
      }
    }
    sync();
  }

  // These are atomics on integers in shared memory, whose results do not depend on their order.
  static LOSSOPS_INLINE void increment_if(bool condition, int& counter) {
    if (condition) {
      atomicAdd(&counter, 1);
    }
  }

  // Returns whether nothing so far was less.
  template <class T>
  static LOSSOPS_INLINE bool lower(T& least, T value) {
    return value <= static_cast<volatile T&>(least) && value <= atomicMin(&least, value);
  }

  template <class Replaces>
  static LOSSOPS_INLINE void replace_if(int& holder, int value, Replaces replaces) {
    int held = static_cast<volatile int&>(holder);
    while (replaces(held)) {
      const int found = atomicCAS(&holder, held, value);
      if (found == held) {
        return;
      }
      held = found;
    }
  }

  static LOSSOPS_INLINE Real get(const Matrix& matrix, int64_t row, int64_t column) {
    return cuda::load<Real>(matrix.at(row, column), matrix.type);
  }

  static LOSSOPS_INLINE void put(const Matrix& matrix, int64_t row, int64_t column, Real value) {
    cuda::store(matrix.at(row, column), matrix.type, value);
  }

  static LOSSOPS_INLINE bool is_signed(V value) { return std::signbit(value); }
  static LOSSOPS_INLINE V read(const Real* at) { return *at; }
  static LOSSOPS_INLINE void write(Real* at, V value) { *at = value; }
  static LOSSOPS_INLINE Real first_lane(V value) { return value; }
  static LOSSOPS_INLINE Real sum_of_lanes(V value) { return value; }
};

template <class KernelArgs>
void launch(void (*kernel)(KernelArgs), int64_t blocks, int threads, KernelArgs args) {
  if (blocks > 0) {
    cuda::launch(kernel, static_cast<unsigned>(blocks), threads, args);
  }
}

template <class Real, class RowOp>
inline constexpr int kMaxThreads = AlongCoordinates<RowOp> && sizeof(Real) == 4 ? 1024 : kThreads;

// Each thread gets 64 registers, and twice that for double.
template <class Real, class RowOp>
__global__ void __launch_bounds__(kMaxThreads<Real, RowOp>,
                                  4096 / sizeof(Real) / kMaxThreads<Real, RowOp>)
    row_op_kernel(const __grid_constant__ RowOp row_op) {
  if constexpr (NeedsSharedStorage<RowOp>) {
    __shared__ typename RowOp::SharedStorage storage;
    row_op(Block<Real>(), blockIdx.x, storage);
  } else {
    row_op(Block<Real>(), blockIdx.x);
  }
}

template <Backend kBackendTag, class Real, class RowOp>
void each_row(const RowOp& row_op, int64_t rows, int64_t width) {
  // Few rows wait for memory, and want a thread for each element. Many are bound by their
  // reductions, and want few threads.
  const bool few = rows <= 2 * cuda::multiprocessors();
  const auto threads = std::bit_ceil(std::clamp<uint64_t>(
      few ? width : width / 8, kWarp, few ? kMaxThreads<Real, RowOp> : kThreads));
  launch(row_op_kernel<Real, RowOp>, rows, static_cast<int>(threads), row_op);
}

}  // namespace lossops::mining
