#pragma once

#include "ops/families/softmax/contract.h"

namespace lossops {

// Poly-1 (Leng et al., arXiv:2204.12511): cross-entropy, plus epsilon times the first term of its
// series in 1 - p.
struct Poly {
  static constexpr const char* kName = "poly_loss";

  Constant epsilon;

  template <class V>
  LOSSOPS_INLINE V value(V surprise, V miss) const {
    return surprise + V(epsilon) * miss;
  }

  template <class V>
  LOSSOPS_INLINE Values<V, 2> slopes() const {
    return {V(1), V(epsilon)};
  }
};

}  // namespace lossops
