#pragma once

#include "ops/families/pointwise/contract.h"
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
    const BinaryTerms<V> terms(logit, target);
    return weight(target) * power(terms.one_minus_pt) * poly(terms);
  }

  template <class V>
  LOSSOPS_INLINE Array<V, kGrads> derivatives(V logit, V target) const {
    const BinaryTerms<V> terms(logit, target);
    const V derivative =
        power(terms.one_minus_pt) *
            (terms.bce_derivative + V(epsilon) * terms.one_minus_pt_derivative) +
        power.derivative(terms.one_minus_pt) * terms.one_minus_pt_derivative * poly(terms);
    return {weight(target) * select(logit > V(0), derivative, -derivative)};
  }

 private:
  // Everything is a sum of terms of one sign, so a confident logit keeps its small loss. The
  // derivatives are by the logit's magnitude.
  template <class V>
  struct BinaryTerms {
    V one_minus_pt;
    V bce;  // This is the binary cross-entropy.
    V one_minus_pt_derivative;
    V bce_derivative;

    LOSSOPS_INLINE BinaryTerms(V logit, V target) {
      const auto positive = logit > V(0);
      const V magnitude = smooth_abs(logit);
      const V agreeing = select(positive, target, V(1) - target);
      const V opposing = select(positive, V(1) - target, target);
      const auto [p_min, p_max, min_bce] = lower_logistic(-magnitude);
      // `mul_no_nan` will not do here, as it would hide the derivative by a hard target from
      // autograd.
      const auto is_exact = magnitude == infinity<V>() && opposing == V(0);
      one_minus_pt = p_max * opposing + p_min * agreeing;
      bce = min_bce + opposing * select(is_exact, V(0), magnitude);
      one_minus_pt_derivative = p_max * p_min * (opposing - agreeing);
      bce_derivative = p_max * opposing - p_min * agreeing;
    }
  };

  template <class V>
  LOSSOPS_INLINE V poly(const BinaryTerms<V>& terms) const {
    return terms.bce + V(epsilon) * terms.one_minus_pt;
  }

  template <class V>
  LOSSOPS_INLINE V weight(V target) const {
    return V(positive_weight) * target + V(negative_weight) * (V(1) - target);
  }
};

}  // namespace lossops
