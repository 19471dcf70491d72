// A block's running top k of the keys that its threads push. Keys are distinct unsigned integers
// above 0, so the result does not depend on the order in which they come.
#pragma once

#include "ops/cuda/block.cuh"

namespace lossops::cuda {

inline constexpr int kTopKThreads = 256;
inline constexpr int kMaxK = 1024;

template <class Key>
class TopK {
 public:
  static constexpr int kCapacity = (32 << 10) / sizeof(Key);
  // A thread may push this many keys between two calls of `prune_if_full`.
  static constexpr int kMaxPushes = kCapacity / 2 / kTopKThreads;
  static_assert(kMaxK <= kCapacity / 2);

  struct Shared {
    Key keys[kCapacity];
    int histogram[kTopKThreads + 1];  // The last bin takes the keys that are not counted.
    int count;
  };

  // All threads call every function but `passes_threshold` and `push` together.
  LOSSOPS_INLINE TopK(Shared& shared, int k) : shared_(shared), k_(k) {
    __syncthreads();  // Threads may still be reading the last list.
    if (threadIdx.x == 0) {
      shared.count = 0;
    }
    __syncthreads();
  }

  LOSSOPS_INLINE bool passes_threshold(Key key) const { return key >= threshold_; }

  LOSSOPS_INLINE void push(Key key) {
    const int at = atomicAdd(&shared_.count, 1);
    shared_.keys[at] = key;
    is_full_ |= at >= kCapacity / 2;
  }

  // Makes room for the next pushes.
  LOSSOPS_INLINE void prune_if_full() {
    if (__syncthreads_or(is_full_)) {
      threshold_ = prune(shared_, k_);
      is_full_ = false;
    }
  }

  // Leaves the best in `keys`, in no order, and returns how many they are. Call `prune_if_full`
  // first.
  LOSSOPS_INLINE int finish() {
    if (shared_.count > k_) {
      prune(shared_, k_);
    }
    return shared_.count;
  }

 private:
  using ThreadKeys = Array<Key, kCapacity / kTopKThreads>;  // A thread's keys are padded with 0.

  // Returns a threshold that exactly `k` of the keys reach, by radix select from the top byte.
  static LOSSOPS_INLINE Key find_threshold(Shared& shared, const ThreadKeys& own_keys, int k) {
    constexpr int kBins = kTopKThreads / kWarp;  // A lane takes this many bins.
    const int lane = threadIdx.x % kWarp;
    Key threshold = 0;
    LOSSOPS_NO_UNROLL
    for (int shift = 8 * sizeof(Key) - 8;; shift -= 8) {
      shared.histogram[threadIdx.x] = 0;
      __syncthreads();
      LOSSOPS_UNROLL
      for (const Key key : own_keys.items) {
        const Key digit = (key ^ threshold) >> shift;
        // A key counts if its higher bytes match the threshold's. A branch would cost more than the
        // atomic.
        const bool counts = key != 0 && digit < kTopKThreads;
        atomicAdd(shared.histogram + (counts ? static_cast<int>(digit) : kTopKThreads), 1);
      }
      __syncthreads();

      // Every warp finds the same bin: lanes take the bins from the highest down.
      const int highest = kTopKThreads - 1 - lane * kBins;
      int sizes[kBins];
      int own = 0;
      LOSSOPS_UNROLL
      for (int i = 0; i < kBins; ++i) {
        sizes[i] = shared.histogram[highest - i];
        own += sizes[i];
      }
      const int through = inclusive_scan_in_warp(own);
      int bin = highest;
      int left = k - (through - own);
      int size = sizes[0];
      LOSSOPS_UNROLL
      for (int i = 1; i < kBins; ++i) {
        if (size < left) {
          left -= size;
          size = sizes[i];
          --bin;
        }
      }
      const int owner = __ffs(__ballot_sync(kEveryLane, through >= k)) - 1;
      bin = __shfl_sync(kEveryLane, bin, owner);
      k = __shfl_sync(kEveryLane, left, owner);
      const bool exact = __shfl_sync(kEveryLane, size, owner) == k;
      __syncthreads();  // The next byte clears the histogram.
      threshold |= static_cast<Key>(bin) << shift;
      if (exact) {
        return threshold;
      }
    }
  }

  // Keeps the best `k` of more keys than that, and returns the threshold.
  static __device__ __noinline__ Key prune(Shared& shared, int k) {
    __builtin_assume(__isShared(&shared));
    const int count = shared.count;
    ThreadKeys own_keys;
    LOSSOPS_UNROLL
    for (int i = 0; i < kCapacity / kTopKThreads; ++i) {
      const int at = i * kTopKThreads + threadIdx.x;
      own_keys[i] = at < count ? shared.keys[at] : 0;
    }
    const Key threshold = find_threshold(shared, own_keys, k);
    if (threadIdx.x == 0) {
      shared.count = 0;
    }
    __syncthreads();
    int kept = 0;
    LOSSOPS_UNROLL
    for (const Key key : own_keys.items) {
      kept += key >= threshold ? 1 : 0;
    }
    Key* out = shared.keys + (kept > 0 ? atomicAdd(&shared.count, kept) : 0);
    LOSSOPS_UNROLL
    for (const Key key : own_keys.items) {
      if (key >= threshold) {
        *out++ = key;
      }
    }
    __syncthreads();
    return threshold;
  }

  Shared& shared_;
  int k_;
  Key threshold_ = 1;
  bool is_full_ = false;
};

}  // namespace lossops::cuda
