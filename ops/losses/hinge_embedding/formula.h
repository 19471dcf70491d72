#pragma once

#include "ops/families/pointwise/contract.h"

namespace lossops {

// Pulls a similar pair's distance (target 1) towards 0, and pushes a dissimilar pair's (target -1)
// out to the margin. Any other target gets both terms, as in PyTorch.
struct HingeEmbedding : PointwiseFormula {
  static constexpr int kInputs = 2;
  static constexpr int kGrads = 1;
  static constexpr bool kUnitDerivatives = true;

  Scalar margin;

  template <class V>
  LOSSOPS_INLINE V value(V input, V target) const {
    // Added up, the two terms would cancel for a negative input. Their sum is this maximum.
    const V both = select(input < V(margin), V(margin), input);
    const V loss =
        select(target == V(1), input, select(target == V(-1), relu(V(margin) - input), both));
    // NOLINTNEXTLINE(misc-redundant-expression): the other comparisons would hide a NaN target.
    return select(target == target, loss, target);
  }

  template <class V>
  LOSSOPS_INLINE Array<V, kGrads> derivatives(V input, V target) const {
    return {select(target == V(-1), V(0), V(1)) -
            select(target == V(1), V(0), heaviside(V(margin) - input))};
  }
};

}  // namespace lossops
