#pragma once

#include "ops/families/pointwise/weighted.h"
#include "ops/math/binary.h"

namespace lossops {

// The inputs are the first `kInputCount` of: logit, target, pos_weight.
template <int kInputCount>
struct BinaryCrossEntropy : PointwiseFormula {
  static constexpr int kInputs = kInputCount;
  static constexpr int kGrads = 1;

  template <class V>
  LOSSOPS_INLINE V value(V logit, V target, V pos_weight = V(1)) const {
    return terms(logit, target, pos_weight).bce;
  }

  template <class V>
  LOSSOPS_INLINE Array<V, kGrads> derivatives(V logit, V target, V pos_weight = V(1)) const {
    const V derivative = terms(logit, target, pos_weight).bce_derivative;
    return {select(logit > V(0), derivative, -derivative)};
  }

 private:
  template <class V>
  static LOSSOPS_INLINE BinaryTerms<V> terms(V logit, V target, V pos_weight) {
    const V positive = pos_weight * target;
    return {logit, positive, V(1) - target, kInputs == 2 ? V(1) : positive + (V(1) - target)};
  }
};

}  // namespace lossops
