// A logit against a binary target, for any value type V.
#pragma once

#include "ops/math/math.h"

namespace lossops {

// Everything is a sum of terms of one sign, so a confident logit keeps its small loss. The
// derivatives are by the logit's magnitude.
template <class V>
struct BinaryTerms {
  V one_minus_pt;
  V bce;  // This is the binary cross-entropy.
  V one_minus_pt_derivative;
  V bce_derivative;

  // The target gives these weights to the two classes. `total` is their sum, which is often known.
  LOSSOPS_INLINE BinaryTerms(V logit, V positive_weight, V negative_weight, V total) {
    const auto positive = logit > V(0);
    const V magnitude = smooth_abs(logit);
    const V agreeing = select(positive, positive_weight, negative_weight);
    const V opposing = select(positive, negative_weight, positive_weight);
    const auto [p_min, p_max, min_bce] = lower_logistic(-magnitude);
    // `mul_no_nan` would hide the derivative by a hard target from autograd.
    const auto is_exact = magnitude == infinity<V>() && opposing == V(0);
    one_minus_pt = p_max * opposing + p_min * agreeing;
    bce = total * min_bce + opposing * select(is_exact, V(0), magnitude);
    one_minus_pt_derivative = p_max * p_min * (opposing - agreeing);
    bce_derivative = p_max * opposing - p_min * agreeing;
  }
};

}  // namespace lossops
