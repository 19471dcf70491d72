#pragma once

#include "ops/families/softmax/contract.h"

namespace lossops {

// Poly-1 (Leng et al., arXiv:2204.12511): cross-entropy, plus epsilon times the first term of its
// series in 1 - p.
struct Poly {
  Scalar epsilon;
  // A GPU cannot read the host's strings, so the formula holds the names of both its operators.
  bool as_cross_entropy = false;

  [[nodiscard]] LOSSOPS_INLINE const char* name() const {
    return as_cross_entropy ? "cross_entropy" : "poly_loss";
  }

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
