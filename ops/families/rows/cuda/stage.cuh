// A warp's copy of some rows in shared memory, where they lie back to back.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "ops/cuda/thread_group.cuh"

namespace lossops::cuda {

// This reciprocal turns a Stage's divisions into multiplications. It is exact for every index that
// a stage has.
inline uint32_t stage_reciprocal(uint32_t divisor) {
  return divisor == 0 ? 0 : ceil_div(1U << 31, divisor);
}

template <class T>
struct Stage {
  char* shared;
  int rows;
  int width;
  uint32_t by_width;
  // This and `by_width` are the reciprocals of the units and of the elements in a row.
  uint32_t by_units;

  // Call `wait_for_stages` before reading.
  LOSSOPS_INLINE void load(const Operand& operand, const char* from) const {
    if (operand.data == nullptr) {
      LOSSOPS_NO_UNROLL
      for (int i = lane(); i < width; i += kWarp) {
        elements()[i] = Element::of([&](int /*i*/) { return operand.fill; });
      }
      return;
    }
    const int done = is_aligned(from)
                         ? each_unit(operand, from,
                                     [&](int unit, const char* at) {
                                       __pipeline_memcpy_async(shared + kUnit * unit, at, kUnit);
                                     })
                         : gather_units(operand, from);
    constexpr int kInFlight = 8;
    LOSSOPS_NO_UNROLL
    for (int first = done + lane(); first < rows * width; first += kInFlight * kWarp) {
      const TileIndex<1, kInFlight> tile_index{first, kWarp, rows * width};
      Element values[kInFlight];
      for_packs(tile_index, [&](int i) {
        values[i] = Element::gather(from + offset(operand, tile_index.column(i)), 0);
      });
      for_valid_packs(tile_index, [&](int i) { elements()[tile_index.column(i)] = values[i]; });
    }
  }

  LOSSOPS_INLINE void store(const Operand& operand, char* to) const {
    if (operand.data == nullptr) {
      return;
    }
    const int done = !is_aligned(to) ? 0 : each_unit(operand, to, [&](int unit, char* at) {
      __stcs(reinterpret_cast<uint4*>(at), reinterpret_cast<const uint4*>(shared)[unit]);
    });
    LOSSOPS_NO_UNROLL
    for (int i = done + lane(); i < rows * width; i += kWarp) {
      elements()[i].store(to + offset(operand, i));
    }
  }

 private:
  using Element = Pack<T, 1>;
  static constexpr int kUnit = 16;

  static LOSSOPS_INLINE int lane() { return threadIdx.x % kWarp; }
  LOSSOPS_INLINE Element* elements() const { return reinterpret_cast<Element*>(shared); }

  LOSSOPS_INLINE int64_t offset(const Operand& operand, uint32_t index) const {
    const uint32_t row = __umulhi(2 * index, by_width);
    return row * operand.strides[0] + (index - row * width) * operand.col_stride;
  }

  static LOSSOPS_INLINE bool is_aligned(const char* at) {
    return reinterpret_cast<uintptr_t>(at) % kUnit == 0;
  }

  // Copies rows that lie back to back from a misaligned start. Returns how many elements it has
  // moved.
  LOSSOPS_INLINE int gather_units(const Operand& operand, const char* from) const {
    using Unit = Pack<T, kUnit / sizeof(T)>;
    if (operand.col_stride != sizeof(T) || operand.strides[0] != width * operand.col_stride) {
      return 0;
    }
    constexpr int kInFlight = sizeof(T) == 2 ? 3 : 4;
    const int units = static_cast<uint32_t>(rows * width) / (kUnit / sizeof(T));
    LOSSOPS_NO_UNROLL
    for (int first = lane(); first < units; first += kInFlight * kWarp) {
      const TileIndex<1, kInFlight> tile_index{first, kWarp, units};
      Unit values[kInFlight];
      for_packs(tile_index, [&](int i) {
        values[i] = Unit::gather(from + kUnit * tile_index.column(i), sizeof(T));
      });
      for_valid_packs(tile_index, [&](int i) {
        reinterpret_cast<Unit*>(shared)[tile_index.column(i)] = values[i];
      });
    }
    return units * (kUnit / sizeof(T));
  }

  // Visits what can move in aligned units, and returns how many elements that was.
  template <class Byte, class Visit>
  LOSSOPS_INLINE int each_unit(const Operand& operand, Byte* global, Visit visit) const {
    const int row_bytes = width * sizeof(T);
    const int64_t gap = rows == 1 ? 0 : operand.strides[0] - row_bytes;
    if (operand.col_stride != sizeof(T) || (gap != 0 && (gap | row_bytes) % kUnit != 0)) {
      return 0;
    }
    const int units = static_cast<uint32_t>(rows * row_bytes) / kUnit;
    if (gap == 0) {
      Byte* at = global + kUnit * lane();
      LOSSOPS_NO_UNROLL
      for (int unit = lane(); unit < units; unit += 4 * kWarp, at += 4 * kUnit * kWarp) {
        for_valid_packs(TileIndex<1, 4>{unit, kWarp, units},
                        [&](int i) { visit(unit + i * kWarp, at + i * kUnit * kWarp); });
      }
    } else {
      LOSSOPS_NO_UNROLL
      for (int unit = lane(); unit < units; unit += kWarp) {
        visit(unit, global + kUnit * unit + __umulhi(2 * unit, by_units) * gap);
      }
    }
    return units * (kUnit / sizeof(T));
  }
};

LOSSOPS_INLINE void wait_for_stages() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncwarp();
}

}  // namespace lossops::cuda
