// One thread's share of a tile of accumulators, which every epilogue starts from.
#pragma once

#include <cutlass/epilogue/fusion/sm90_callbacks_tma_warpspecialized.hpp>

#include "ops/cuda/hopper/tile_shape.h"
#include "ops/cuda/thread_group.cuh"

namespace lossops::cuda::hopper {

// CUTLASS visits a tile in subtiles of this shape, down each column of subtiles in turn. A
// subtile's rows are whole cache lines.
inline constexpr int kSubtileRows = 64;
inline constexpr int kSubtileColumns = 64;
inline constexpr int kEpilogueThreads = cutlass::NumThreadsPerWarpGroup;

// In wgmma's layout a thread has two rows of a subtile, 8 apart, and shares them with three
// neighbouring lanes. So it has four rows of the tile, in four slots, and the first two of every
// eight columns from its own first on.
inline constexpr int kSlots = 4;
inline constexpr int kLanesPerRow = 4;

using Fragment = cutlass::Array<float, kSubtileRows * kSubtileColumns / kEpilogueThreads>;

// A value for each column of a tile, laid out so that one load reads a thread's two neighbours.
template <class T>
struct ByColumn {
  struct alignas(2 * sizeof(T)) Neighbours : Array<T, 2> {};
  Neighbours items[kTileColumns / 2];

  // `column` is measured from the thread's first.
  LOSSOPS_INLINE T operator[](int column) const {
    const Neighbours both = items[column / 2 + threadIdx.x % kLanesPerRow];
    return both[column % 2];
  }
};

template <class T>
using ByRow = Array<T, kTileRows>;

// An epilogue fetches its `Shared` values once for a tile, as a load in each subtile would wait for
// L2, and registers are too few to hold them. The two warp groups share them, as the ping-pong
// schedule lets only one run its epilogue at a time.
template <class Shared>
struct EpilogueStorage : Shared {
  int unread[kEpilogueThreads];  // See ThreadTile::finish_now.
};

// One step of a reduce-scatter. A lane whose index has `bit` gets the upper half of the values, and
// its partner the lower half, each combined across the two.
template <int kCount, class Combine>
LOSSOPS_INLINE Array<float, kCount / 2> halved(const Array<float, kCount>& values, int bit,
                                               Combine combine) {
  const bool is_upper = (threadIdx.x & bit) != 0;
  Array<float, kCount / 2> half;
  LOSSOPS_UNROLL
  for (int i = 0; i < kCount / 2; ++i) {
    const float lower = values[i];
    const float upper = values[i + kCount / 2];
    half[i] = combine(is_upper ? upper : lower,
                      __shfl_xor_sync(kEveryLane, is_upper ? lower : upper, bit));
  }
  return half;
}

struct Add {
  LOSSOPS_INLINE float operator()(float a, float b) const { return a + b; }
};

// `Coordinates` gives the place of each of the thread's accumulators, measured from its first.
template <class Coordinates, class Shared>
struct ThreadTile {
  Coordinates coordinates;
  EpilogueStorage<Shared>& shared;
  // The first accumulator is at `row` and `column` of a product of `rows` rows.
  int row;
  int column;
  int rows;
  int columns_left;  // This is measured from `column`.

  [[nodiscard]] LOSSOPS_INLINE int row_of(int slot) const {
    return row + slot / 2 * kSubtileRows + slot % 2 * 8;
  }

  // Returns whether the thread should apply an option. ptxas predicates the code under a condition
  // that all threads share, and so issues it even if the option is off. This one stays a branch.
  [[nodiscard]] LOSSOPS_INLINE bool applies(bool is_on) const { return is_on && row < rows; }

  [[nodiscard]] LOSSOPS_INLINE int first_column() const { return column & -8; }

  // Calls `step(index in the fragment, slot, column from the thread's first)`. Each test of an
  // option stands outside this loop, so that it is made once for a subtile.
  template <class Step>
  LOSSOPS_INLINE void for_each(int subtile_row, int subtile_column, Step step) const {
    const auto places = coordinates(cute::_, cute::_, cute::_, subtile_row, subtile_column);
    LOSSOPS_UNROLL
    for (int i = 0; i < Fragment::kElements; ++i) {
      const int place = cute::get<0>(places(i));
      step(i, place / kSubtileRows * 2 + place % kSubtileRows / 8, int{cute::get<1>(places(i))});
    }
  }

  // Gives each column `value(column of the product)`. A column beyond that repeats the last.
  template <class T, class Value>
  LOSSOPS_INLINE void fetch(ByColumn<T>& values, Value value) const {
    if (const int pair = threadIdx.x % kEpilogueThreads; pair < kTileColumns / 2) {
      const int first = first_column() + 2 * pair;
      const int last = column + columns_left - 1;
      values.items[pair] = {value(min(first, last)), value(min(first + 1, last))};
    }
  }

  // Gives each row `value(row of the product)`. A row beyond that repeats the last.
  template <class T, class Value>
  LOSSOPS_INLINE void fetch(ByRow<T>& values, Value value) const {
    static_assert(kTileRows == kEpilogueThreads);
    const int own = threadIdx.x % kEpilogueThreads;
    values[own] = value(min((row & -kTileRows) + own, rows - 1));
  }

  template <class T>
  [[nodiscard]] LOSSOPS_INLINE T of_slot(const ByRow<T>& values, int slot) const {
    return values[(row & (kTileRows - 1)) + (row_of(slot) - row)];
  }

  // Left to itself, ptxas puts a sum off until it is needed, and spills its terms. A store that
  // depends on the sums makes it finish them here.
  template <class... Sums>
  LOSSOPS_INLINE void finish_now(Sums... sums) const {
    volatile int& unread = shared.unread[threadIdx.x % kEpilogueThreads];
    unread = (__float_as_int(sums) ^ ...);
  }

  // The four lanes that share four rows combine their values, and get one row each.
  template <class Combine, class Write>
  LOSSOPS_INLINE void reduce_rows(const Array<float, kSlots>& values, Combine combine,
                                  Write write) const {
    const float value = halved(halved(values, 2, combine), 1, combine)[0];
    if (const int own = row_of(threadIdx.x % kLanesPerRow); own < rows) {
      write(own, value);
    }
  }
};

}  // namespace lossops::cuda::hopper
