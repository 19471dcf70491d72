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
  LOSSOPS_INLINE V push(V input, V target) const {
    return select(target == V(1), V(0), relu(V(margin) - input));
  }

  template <class V>
  LOSSOPS_INLINE V pull(V input, V target) const {
    // NOLINTNEXTLINE(misc-redundant-expression): the other comparisons would hide a NaN target.
    return select(target == V(-1), V(0), select(target == target, input, target));
  }

  // The sum of both terms is max(input, margin). Added up, they would cancel for a negative input.
  template <class V>
  LOSSOPS_INLINE V value(V input, V target) const {
    const auto both = input < V(margin) && (abs(target) < V(1) || abs(target) > V(1));
    return select(both, V(margin), push(input, target) + pull(input, target));
  }

  template <class V>
  LOSSOPS_INLINE Array<V, kGrads> derivatives(V input, V target) const {
    return {select(target == V(-1), V(0), V(1)) -
            select(target == V(1), V(0), heaviside(V(margin) - input))};
  }
};

}  // namespace lossops
