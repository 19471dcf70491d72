#pragma once

#include "ops/families/pointwise/contract.h"
#include "ops/math/binary.h"
#include "ops/math/powers.h"

namespace lossops {

// The sigmoid focal loss (Lin et al., arXiv:1708.02002), plus epsilon times the first term of its
// series in 1 - p_t (Leng et al., arXiv:2204.12511).
template <class Power>
struct PolyFocal : PointwiseFormula {
  static constexpr int kInputs = 2;
  static constexpr int kGrads = 1;
  static constexpr bool kSpecializeDtypes = Power::kSpecializeDtypes;

  Power power;
  Scalar epsilon;
  Scalar positive_weight;
  Scalar negative_weight;

  template <class V>
  LOSSOPS_INLINE V value(V logit, V target) const {
    const BinaryTerms<V> terms(logit, target, V(1) - target, V(1));
    return balance(target) * power(terms.one_minus_pt) * poly(terms);
  }

  template <class V>
  LOSSOPS_INLINE Array<V, kGrads> derivatives(V logit, V target) const {
    const BinaryTerms<V> terms(logit, target, V(1) - target, V(1));
    const V derivative =
        power(terms.one_minus_pt) *
            (terms.bce_derivative + V(epsilon) * terms.one_minus_pt_derivative) +
        power.derivative(terms.one_minus_pt) * terms.one_minus_pt_derivative * poly(terms);
    return {balance(target) * select(logit > V(0), derivative, -derivative)};
  }

 private:
  template <class V>
  LOSSOPS_INLINE V poly(const BinaryTerms<V>& terms) const {
    return terms.bce + V(epsilon) * terms.one_minus_pt;
  }

  template <class V>
  LOSSOPS_INLINE V balance(V target) const {
    return V(positive_weight) * target + V(negative_weight) * (V(1) - target);
  }
};

}  // namespace lossops
