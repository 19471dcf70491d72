#pragma once

#include "ops/families/pointwise/contract.h"

namespace lossops {

// The negative log-likelihood that input1 outranks input2 by the margin if the target is 1, and the
// reverse if it is -1.
struct LogisticRanking : PointwiseFormula {
  static constexpr int kInputs = 4;
  static constexpr int kGrads = 2;
  static constexpr float kIfAbsent[] = {0, 0, 1, 0};
  static constexpr int kSignInput = 2;

  template <class V>
  LOSSOPS_INLINE V value(V input1, V input2, V target, V margin) const {
    return misranking(input1, input2, target, margin).softplus;
  }

  template <class V>
  LOSSOPS_INLINE Array<V, kGrads> derivatives(V input1, V input2, V target, V margin) const {
    const V derivative = target * misranking(input1, input2, target, margin).sigmoid;
    return {-derivative, derivative};
  }

 private:
  template <class V>
  static LOSSOPS_INLINE Logistic<V> misranking(V input1, V input2, V target, V margin) {
    return logistic(margin - target * (input1 - input2));
  }
};

}  // namespace lossops
