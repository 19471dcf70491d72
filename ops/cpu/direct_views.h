// Views that let a loop do less than it does through InputViews. Each costs a copy of the loop, so
// only formulas of a few operations use them.
#pragma once

#include "ops/cpu/half.h"
#include "ops/cpu/tile.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

// The inputs of a loss on all pairs of two vectors: one varies, and the others stay in registers.
template <class Real, int kCount, int kVarying>
struct PairViews {
  Array<Vec<Real>, kCount> constants;
  TileView<Real> varying;

  [[nodiscard]] LOSSOPS_INLINE Array<Vec<Real>, kCount> get(int vector) const {
    auto values = constants;
    values[kVarying] = varying[vector];
    return values;
  }
};

// Calls `visit(views, prefetcher)`, with PairViews if `kServesPairs` and the inputs suit them. A
// vector of pairs is read again and again, and so needs no prefetch.
template <bool kServesPairs, class Real, int kCount, class Visit>
LOSSOPS_INLINE auto with_pair_views(const InputViews<Real, kCount>& inputs,
                                    const Prefetcher<Real, kCount>& prefetcher, Visit visit) {
  if constexpr (kServesPairs && sizeof(Real) == 4) {
    unsigned varying = 0;
    LOSSOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      varying |= inputs.views[i].stride != 0 ? 1U << i : 0;
    }
    if (varying == 1) {
      return visit(PairViews<Real, kCount, 0>{inputs.get(0), inputs.views[0]},
                   Prefetcher<Real, 0>());
    }
    if (varying == 2) {
      return visit(PairViews<Real, kCount, 1>{inputs.get(0), inputs.views[1]},
                   Prefetcher<Real, 0>());
    }
  }
  return visit(inputs, prefetcher);
}

// Rows of a half type, which are converted between the loop's other work. A pass that only converts
// would leave the memory bus idle.
template <class Half, int kCount>
struct HalfViews {
  Array<char*, kCount> data;

  [[nodiscard]] LOSSOPS_INLINE Array<Vec<float>, kCount> get(int vector) const {
    Array<Vec<float>, kCount> values;
    LOSSOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      Halves halves;
      __builtin_memcpy(&halves, data[i] + vector * sizeof(halves), sizeof(halves));
      values[i] = Vec<float>::of(Half::widen(halves));
    }
    return values;
  }

  LOSSOPS_INLINE void set(int vector, const Array<Vec<float>, kCount>& values) const {
    LOSSOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const Halves halves = Half::narrow(values[i].lanes);
      __builtin_memcpy(data[i] + vector * sizeof(halves), &halves, sizeof(halves));
    }
  }
};

// Says whether HalfViews of `type` can stand for a tile of the operands.
template <int kCount>
LOSSOPS_INLINE bool are_packed_halves(const Operand* operands, Type type, const TileShape& shape) {
  bool all = is_half(type) && !shape.column_major && shape.columns % Vec<float>::kLanes == 0;
  for (int i = 0; i < kCount; ++i) {
    all = all && operands[i].type == type && operands[i].col_stride == sizeof(uint16_t);
  }
  return all;
}

template <class Visit>
LOSSOPS_INLINE auto visit_half_type(Type type, Visit visit) {
  return type == Type::f16 ? visit.template operator()<Float16>()
                           : visit.template operator()<BFloat16>();
}

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
