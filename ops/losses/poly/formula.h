#pragma once

#include "ops/families/softmax/contract.h"

namespace lossops {

// Poly-1 (Leng et al., arXiv:2204.12511): cross-entropy, plus epsilon times the first term of its
// series in 1 - p.
struct Poly {
  static constexpr const char* kName = "poly_loss";

  Scalar epsilon;

  template <class V>
  LOSSOPS_INLINE V value(V nll, V one_minus_pt) const {
    return nll + V(epsilon) * one_minus_pt;
  }

  template <class V>
  LOSSOPS_INLINE Array<V, 2> derivatives() const {
    return {V(1), V(epsilon)};
  }
};

}  // namespace lossops
