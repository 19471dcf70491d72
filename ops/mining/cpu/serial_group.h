// The thread group of a row operation on the CPU is one thread, so its collectives are trivial.
#pragma once

#include <algorithm>

#include "ops/cpu/tile.h"
#include "ops/mining/row_ops/kernels.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

// Kahan's summation. An infinite total stays one.
template <class V>
LOSSOPS_INLINE void add_compensated(V& total, V& lost, V term) {
  const V owed = term + lost;
  const V sum = total + owed;
  const V missing = owed - (sum - total);
  lost = select(abs(missing) < abs(sum), missing, V(0));
  total = sum;
}

template <class Real>
struct SerialGroup {
  using Memory = cpu::Memory;
  using V = Vec<Real>;
  static constexpr int kLanes = V::kLanes;
  static constexpr int kInFlight = 8;

  struct ScanResult {
    int before;
    int all;
  };

  static LOSSOPS_INLINE int lane() { return 0; }
  static LOSSOPS_INLINE int size() { return 1; }
  static LOSSOPS_INLINE void sync() {}
  static LOSSOPS_INLINE ScanResult exclusive_scan(int own) { return {0, own}; }
  static LOSSOPS_INLINE void increment_if(bool condition, int& counter) {
    counter += condition ? 1 : 0;
  }

  template <class T>
  static LOSSOPS_INLINE T total(const T& own) {
    return own;
  }

  template <class T>
  static LOSSOPS_INLINE T best(const T& own) {
    return own;
  }

  template <class T>
  static LOSSOPS_INLINE bool lower(T& least, T value) {
    if (value > least) {
      return false;
    }
    least = value;
    return true;
  }

  template <class Replaces>
  static LOSSOPS_INLINE void replace_if(int& holder, int value, Replaces replaces) {
    holder = replaces(holder) ? value : holder;
  }

  static void sort(Candidate<Real>* items, int count) {
    std::sort(items, items + count, [](const auto& a, const auto& b) { return a.value < b.value; });
  }

  static LOSSOPS_INLINE Real get(const Matrix& matrix, int64_t row, int64_t column) {
    const char* at = matrix.address(row, column);
    return matrix.type == kTypeOf<Real> ? *reinterpret_cast<const Real*>(at)
                                        : static_cast<Real>(load(at, matrix.type));
  }

  static LOSSOPS_INLINE void put(const Matrix& matrix, int64_t row, int64_t column, Real value) {
    char* at = matrix.address(row, column);
    if (matrix.type == kTypeOf<Real>) {
      *reinterpret_cast<Real*>(at) = value;
    } else {
      store(at, matrix.type, value);
    }
  }

  static LOSSOPS_INLINE V read(const Real* at) {
    return TileView<Real>{reinterpret_cast<const char*>(at), 0}[0];
  }

  static LOSSOPS_INLINE void write(Real* at, V value) {
    __builtin_memcpy(at, &value.lanes, sizeof(value));
  }

  static LOSSOPS_INLINE typename V::Mask is_signed(V value) { return {value.bits() < 0}; }
  static LOSSOPS_INLINE Real first_lane(V value) { return value.lanes[0]; }
  static LOSSOPS_INLINE Real sum_of_lanes(V value) { return first_lane(value.total()); }
};

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
