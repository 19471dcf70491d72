// A pointwise formula of a prediction and a target, times a weight for each element.
#pragma once

#include "ops/families/pointwise/contract.h"

namespace lossops {

// An element of weight 0 adds nothing, whatever its prediction and target hold.
template <class Formula>
struct Weighted : PointwiseFormula {
  static constexpr int kInputs = 3;
  static constexpr int kGrads = 1;
  static constexpr int kOneIfAbsent = 2;
  static constexpr bool kSpecializeDtypes = Formula::kSpecializeDtypes;

  Formula formula;

  template <class V>
  LOSSOPS_INLINE V value(V input, V target, V weight) const {
    return mul_no_nan(weight, formula.value(input, target));
  }

  template <class V>
  LOSSOPS_INLINE Array<V, kGrads> derivatives(V input, V target, V weight) const {
    return {mul_no_nan(weight, formula.derivatives(input, target)[0])};
  }
};

}  // namespace lossops
