// A pointwise formula times a weight for each element, which comes as the third input.
#pragma once

#include "ops/families/pointwise/contract.h"

namespace lossops {

// An element of weight 0 adds nothing, whatever its other inputs hold. Every input after the
// prediction and the target is a factor, so it is 1 if it is left out.
template <class Formula>
struct Weighted : PointwiseFormula {
  static constexpr int kInputs = Formula::kInputs + 1;
  static constexpr int kGrads = 1;
  static constexpr float kIfAbsent[] = {0, 0, 1, 1};
  static constexpr bool kSpecializeDtypes = Formula::kSpecializeDtypes;

  Formula formula;

  template <class V>
  LOSSOPS_INLINE V value(V input, V target, V weight, auto... rest) const {
    return mul_no_nan(weight, formula.value(input, target, rest...));
  }

  template <class V>
  LOSSOPS_INLINE Array<V, kGrads> derivatives(V input, V target, V weight, auto... rest) const {
    return {mul_no_nan(weight, formula.derivatives(input, target, rest...)[0])};
  }
};

}  // namespace lossops
