// The threads that share a row: one, part of a warp, a warp, or a whole block.
#pragma once

#include "ops/cuda/tile.cuh"

namespace lossops::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kEveryLane = ~0U;

// Says where a row's packs start, which one of its operands decides.
struct Alignment {
  uint32_t element = 0;  // This is the address of that operand's row, in elements.
  uint32_t packs = 1;    // The first pack is aligned to this many packs.

  // Returns how many of `count` columns come before the first pack.
  template <int kWidth>
  LOSSOPS_INLINE int prologue(int count) const {
    return kWidth == 1 ? 0 : min<int>(count, (0 - element) & (packs * kWidth - 1));
  }

  // Lets `operand` decide the alignment, unless it is absent or constant. So the last such call
  // wins.
  LOSSOPS_INLINE Alignment then(const Operand& operand, const char* row) const {
    const auto address = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(row));
    return {operand.col_stride == 0 ? element : address >> (operand.bytes / 2), packs};
  }

  template <int kCount>
  LOSSOPS_INLINE Alignment then(const Operand* operands, const Array<char*, kCount>& rows) const {
    Alignment alignment = *this;
    LOSSOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      alignment = alignment.then(operands[i], rows[i]);
    }
    return alignment;
  }
};

class ThreadGroup {
 public:
  // `size` is a power of two. Above a warp it is the block's size.
  LOSSOPS_INLINE explicit ThreadGroup(int size) : size_(size) {}

  // Makes a group of a warp or more. As that is known at compile time, a warp's shuffles are
  // unrolled.
  static LOSSOPS_INLINE ThreadGroup of_whole_warps(int size) {
    ThreadGroup group(size);
    group.whole_warps_ = true;
    return group;
  }

  LOSSOPS_INLINE int size() const { return size_; }
  LOSSOPS_INLINE int lane() const { return threadIdx.x & (size_ - 1); }
  LOSSOPS_INLINE int index() const { return threadIdx.x >> (__ffs(size_) - 1); }
  LOSSOPS_INLINE int per_block() const { return blockDim.x >> (__ffs(size_) - 1); }

  // A warp's stores should not straddle cache lines. A large group has the lanes to spare for the
  // columns before the first whole line.
  LOSSOPS_INLINE Alignment store_alignment() const {
    return {0, size_ >= 4 * kWarp ? kLineBytes / uint32_t{sizeof(uint4)} : 1};
  }

  // Every lane gets the same bits, in an order that depends only on the group's size. All groups of
  // a warp call these together, as shuffles among different lanes would run one after the other.
  template <class T, int kCount>
  LOSSOPS_INLINE Array<T, kCount> total(const Array<T, kCount>& values) const {
    return combine(values, [](T a, T b) { return a + b; });
  }

  template <class T, int kCount>
  LOSSOPS_INLINE Array<T, kCount> largest(const Array<T, kCount>& values) const {
    return combine(values, [](T a, T b) { return max(a, b); });
  }

  // Calls `visit` with this lane's tiles of `count` columns. Packs start where `alignment` is
  // aligned; the few columns before the first and after the last go one by one. Going forwards, the
  // packs of `skipped` columns can be left out.
  template <int kWidth, int kPacks, bool kBackwards = false, class Visit>
  LOSSOPS_INLINE void for_each_tile(Alignment alignment, int count, Visit visit,
                                    int skipped = 0) const {
    using Body = TileIndex<kWidth, kPacks>;
    const int prologue = alignment.prologue<kWidth>(count);
    const int body = (count - prologue) & -kWidth;
    const int gap = size_ * kWidth;
    const int start = lane() * kWidth;
    if (kBackwards) {
      const int last = start + ((body - 1 - start) & -(gap * kPacks));
      LOSSOPS_NO_UNROLL
      for (int first = last; first >= 0; first -= gap * kPacks) {
        visit(Body{prologue + first, gap, prologue + body});
      }
    } else {
      LOSSOPS_NO_UNROLL
      for (int first = start + skipped; first < body; first += gap * kPacks) {
        visit(Body{prologue + first, gap, prologue + body});
      }
    }
    if constexpr (kWidth > 1) {
      LOSSOPS_NO_UNROLL
      for (int edge = lane(); edge < count - body; edge += size_) {
        visit(TileIndex<1, 1>{edge < prologue ? edge : edge + body, 0, count});
      }
    }
  }

  // Does the same for columns that are whole, aligned packs.
  template <int kWidth, int kPacks, class Visit>
  LOSSOPS_INLINE void for_each_aligned_tile(int count, Visit visit) const {
    const int gap = size_ * kWidth;
    LOSSOPS_NO_UNROLL
    for (int first = lane() * kWidth; first < count; first += gap * kPacks) {
      visit(TileIndex<kWidth, kPacks>{first, gap, count});
    }
  }

  // Whether `for_each_tile` gives this lane the column.
  template <int kWidth>
  LOSSOPS_INLINE bool owns_column(Alignment alignment, int count, int column) const {
    const int prologue = alignment.prologue<kWidth>(count);
    const int body = (count - prologue) & -kWidth;
    const int iteration = column < prologue          ? column
                          : column < prologue + body ? (column - prologue) / kWidth
                                                     : column - body;
    return (iteration & (size_ - 1)) == lane();
  }

 private:
  template <class T, int kCount, class Combine>
  static LOSSOPS_INLINE void butterfly(Array<T, kCount>& values, int lanes, bool whole_warp,
                                       Combine combine) {
    const auto exchange = [&](int distance) {
      LOSSOPS_UNROLL
      for (int i = 0; i < kCount; ++i) {
        values[i] = combine(values[i], __shfl_xor_sync(kEveryLane, values[i], distance));
      }
    };
    if (whole_warp) {
      LOSSOPS_UNROLL
      for (int distance = kWarp / 2; distance > 0; distance /= 2) {
        exchange(distance);
      }
    } else {
      LOSSOPS_NO_UNROLL
      for (int distance = lanes / 2; distance > 0; distance /= 2) {
        exchange(distance);
      }
    }
  }

  template <class T, int kCount, class Combine>
  LOSSOPS_INLINE Array<T, kCount> combine(Array<T, kCount> values, Combine combine) const {
    butterfly(values, min(size_, kWarp), whole_warps_, combine);
    if (size_ > kWarp) {
      __shared__ Array<T, kCount> of_warp[kWarp];
      const int warps = size_ / kWarp;
      if (threadIdx.x % kWarp == 0) {
        of_warp[threadIdx.x / kWarp] = values;
      }
      __syncthreads();
      values = of_warp[threadIdx.x & (warps - 1)];
      __syncthreads();  // The next row writes this memory too.
      butterfly(values, warps, /*whole_warp=*/false, combine);
    }
    return values;
  }

  int size_;
  bool whole_warps_ = false;
};

}  // namespace lossops::cuda
