// How inputs become logits, and what is summed along a row of them that has a label, for any value
// type V. The linear family and log_probs share this.
//
// Note [The label's column]
// In a confident row the label's probability is close to 1, and both the loss and the gradient lie
// in the rest. So every sum leaves the label's column out, and nothing is ever subtracted from 1.
#pragma once

#include "ops/math/math.h"

namespace lossops {

// A logit is `scale * x` or, with a soft cap, `cap * tanh(scale * x)`. A head's bias is part of x.
struct LogitTransform {
  Scalar scale;
  Scalar cap;  // This is 1 without a soft cap.
  Scalar inverse_cap;
  bool capped;

  template <class V>
  LOSSOPS_INLINE V operator()(V x) const {
    return capped ? capped_logit(x) : V(scale) * x;
  }

  // A class that is masked with -inf stays masked.
  template <class V>
  LOSSOPS_INLINE V capped_logit(V x) const {
    const V scaled = V(scale) * x;
    return select(scaled == -infinity<V>(), -infinity<V>(), V(cap) * tanh(scaled));
  }

  // A logit's derivative by x is `gain() * damping(logit)`.
  template <class V>
  LOSSOPS_INLINE V gain() const {
    return V(scale) * V(cap);
  }

  template <class V>
  LOSSOPS_INLINE V damping(V logit) const {
    return capped ? capped_damping(logit) : V(1);
  }

  template <class V>
  LOSSOPS_INLINE V capped_damping(V logit) const {
    return max(V(0), V(1) - square(logit * V(inverse_cap)));
  }
};

// A running offset starts here and not at -inf, so that masked classes never compute inf - inf.
template <class Real>
inline constexpr Real kLowestOffset = std::numeric_limits<Real>::lowest();

// Sums over the classes other than the label, with e = exp(logit - offset) and w the class weight.
template <class V>
struct RowSums {
  enum : uint8_t {
    kExp,          // e
    kExpGap,       // e * (offset - logit), for the entropy
    kWeight,       // w, for smoothing, as are the next two
    kWeightedExp,  // w * e
    kWeightedGap,  // w * (anchor - logit)
    kCount,
  };

  V offset;
  Array<V, kCount> sums{};

  // A column that is left out has a logit of -inf and a weight of 0. This returns e.
  LOSSOPS_INLINE V add(V logit) {
    const V e = exp(logit - offset);
    sums[kExp] = sums[kExp] + e;
    sums[kExpGap] = sums[kExpGap] + mul_no_nan(e, offset - logit);
    return e;
  }

  LOSSOPS_INLINE void add_with_smoothing(V logit, V weight, V anchor) {
    sums[kWeight] = sums[kWeight] + weight;
    sums[kWeightedExp] = sums[kWeightedExp] + weight * add(logit);
    sums[kWeightedGap] = sums[kWeightedGap] + mul_no_nan(weight, anchor - logit);
  }

  // Restates the sums for an offset that is no lower.
  LOSSOPS_INLINE void rescale(V higher) {
    const V decay = exp(offset - higher);
    sums[kExp] = sums[kExp] * decay;
    sums[kExpGap] = sums[kExpGap] * decay + mul_no_nan(sums[kExp], higher - offset);
    sums[kWeightedExp] = sums[kWeightedExp] * decay;
    offset = higher;
  }

  // `part` must have an offset that is no lower.
  LOSSOPS_INLINE void merge(const RowSums& part) {
    rescale(part.offset);
    LOSSOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      sums[i] = sums[i] + part.sums[i];
    }
  }
};

// Returns the largest logit of sums whose offset has followed it from kLowestOffset<Real>.
template <class Real, class V>
LOSSOPS_INLINE V largest_logit(const RowSums<V>& row) {
  return row.offset > kLowestOffset<Real> ? row.offset : -infinity<V>();
}

// Smoothing measures logits from the label's, so that a common offset does not swallow their gaps.
template <class V>
LOSSOPS_INLINE V anchor_of(V label_logit) {
  return select(is_finite(label_logit), label_logit, V(0));
}

// The gradient of a row by its logits, but for the transform's derivative.
template <class V>
struct LogitGradCoefs {
  V offset, exp_coef, gap_coef, weighted_exp_coef, weight_coef;
  V label_gradient;

  // These are for the columns other than the label's. The first leaves smoothing out.
  LOSSOPS_INLINE V gradient(V logit) const { return exp_term(logit, exp_coef); }

  LOSSOPS_INLINE V gradient(V logit, V weight) const {
    return exp_term(logit, exp_coef + weighted_exp_coef * weight) + weight_coef * weight;
  }

  LOSSOPS_INLINE V exp_term(V logit, V coef) const {
    return mul_no_nan(exp(logit - offset), coef + gap_coef * (offset - logit));
  }
};

}  // namespace lossops
