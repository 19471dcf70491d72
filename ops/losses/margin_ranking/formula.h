#pragma once

#include "ops/families/pointwise/contract.h"

namespace lossops {

// Asks that input1 exceed input2 by the margin if the target is 1, and the reverse if it is -1.
struct MarginRanking : PointwiseFormula {
  static constexpr int kInputs = 3;
  static constexpr int kGrads = 2;
  static constexpr bool kUnitDerivatives = true;
  static constexpr bool kServesPairs = true;

  Scalar margin;

  template <class V>
  LOSSOPS_INLINE V shortfall(V input1, V input2, V target) const {
    return V(margin) - target * (input1 - input2);
  }

  template <class V>
  LOSSOPS_INLINE V value(V input1, V input2, V target) const {
    return relu(shortfall(input1, input2, target));
  }

  template <class V>
  LOSSOPS_INLINE Array<V, kGrads> derivatives(V input1, V input2, V target) const {
    const V derivative = select(shortfall(input1, input2, target) > V(0), target, V(0));
    return {-derivative, derivative};
  }
};

}  // namespace lossops
