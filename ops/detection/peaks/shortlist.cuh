// A block's running choice of the largest keys that its threads offer. Keys are distinct unsigned
// integers above 0, so the choice does not depend on the order in which they come.
#pragma once

#include "ops/cuda/team.cuh"

namespace lossops::cuda {

inline constexpr int kShortlistThreads = 256;
inline constexpr int kMostPlaces = 1024;

template <class Key>
class Shortlist {
 public:
  static constexpr int kCapacity = (32 << 10) / sizeof(Key);
  // What a thread may offer between two calls of `settle`.
  static constexpr int kOffers = kCapacity / 2 / kShortlistThreads;
  static_assert(kMostPlaces <= kCapacity / 2);

  struct Shared {
    Key keys[kCapacity];
    int histogram[kShortlistThreads];
    int count;
  };

  // All threads call every function but `admits` and `offer` together.
  LOSSOPS_INLINE Shortlist(Shared& shared, int places) : shared_(shared), places_(places) {
    __syncthreads();  // the last list may still be being read
    if (threadIdx.x == 0) {
      shared.count = 0;
    }
    __syncthreads();
  }

  LOSSOPS_INLINE bool admits(Key key) const { return key >= bar_; }

  LOSSOPS_INLINE void offer(Key key) {
    const int at = atomicAdd(&shared_.count, 1);
    shared_.keys[at] = key;
    crowded_ |= at >= kCapacity / 2;
  }

  // Makes room for the next offers.
  LOSSOPS_INLINE void settle() {
    if (__syncthreads_or(crowded_)) {
      bar_ = prune(shared_, places_);
      crowded_ = false;
    }
  }

  // Leaves the best in `keys`, in no order, and returns how many they are. Call `settle` first.
  LOSSOPS_INLINE int finish() {
    if (shared_.count > places_) {
      prune(shared_, places_);
    }
    return shared_.count;
  }

 private:
  using Share = Values<Key, kCapacity / kShortlistThreads>;  // a thread's keys, padded with 0

  // A bar that exactly `places` of the keys reach, found a byte at a time from the top.
  static LOSSOPS_INLINE Key find_bar(Shared& shared, const Share& own_keys, int places) {
    constexpr int kBins = kShortlistThreads / kWarp;  // of a lane
    const int lane = threadIdx.x % kWarp;
    Key bar = 0;
    LOSSOPS_NO_UNROLL
    for (int shift = 8 * sizeof(Key) - 8;; shift -= 8) {
      shared.histogram[threadIdx.x] = 0;
      __syncthreads();
      LOSSOPS_UNROLL
      for (const Key key : own_keys.items) {
        const Key digit = (key ^ bar) >> shift;
        if (key != 0 && digit < kShortlistThreads) {  // the bytes above it match the bar's
          atomicAdd(shared.histogram + static_cast<int>(digit), 1);
        }
      }
      __syncthreads();

      // Every warp finds the same bin: lanes take the bins from the highest down.
      const int highest = kShortlistThreads - 1 - lane * kBins;
      int own = 0;
      LOSSOPS_UNROLL
      for (int i = 0; i < kBins; ++i) {
        own += shared.histogram[highest - i];
      }
      int through = own;
      LOSSOPS_UNROLL
      for (int distance = 1; distance < kWarp; distance *= 2) {
        const int before = __shfl_up_sync(~0U, through, distance);
        through += lane >= distance ? before : 0;
      }
      const int owner = __ffs(__ballot_sync(~0U, through >= places)) - 1;
      places -= __shfl_sync(~0U, through - own, owner);
      int bin = kShortlistThreads - 1 - owner * kBins;
      for (; shared.histogram[bin] < places; --bin) {
        places -= shared.histogram[bin];
      }
      const bool exact = shared.histogram[bin] == places;
      __syncthreads();  // the next byte clears the histogram
      bar |= static_cast<Key>(bin) << shift;
      if (exact) {
        return bar;
      }
    }
  }

  // Keeps the best `places` of more keys than that, and returns the bar.
  static __device__ __noinline__ Key prune(Shared& shared, int places) {
    __builtin_assume(__isShared(&shared));
    const int count = shared.count;
    Share own_keys;
    LOSSOPS_UNROLL
    for (int i = 0; i < kCapacity / kShortlistThreads; ++i) {
      const int at = i * kShortlistThreads + threadIdx.x;
      own_keys[i] = at < count ? shared.keys[at] : 0;
    }
    const Key bar = find_bar(shared, own_keys, places);
    if (threadIdx.x == 0) {
      shared.count = 0;
    }
    __syncthreads();
    LOSSOPS_UNROLL
    for (const Key key : own_keys.items) {
      if (key >= bar) {
        shared.keys[atomicAdd(&shared.count, 1)] = key;
      }
    }
    __syncthreads();
    return bar;
  }

  Shared& shared_;
  int places_;
  Key bar_ = 1;
  bool crowded_ = false;
};

}  // namespace lossops::cuda
