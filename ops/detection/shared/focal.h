// The dense terms of CenterNet's loss (Zhou et al., arXiv:1904.07850), which three losses share.
#pragma once

#include "ops/families/pointwise/contract.h"
#include "ops/math/powers.h"

namespace lossops {

// What the focal loss needs of one cell, whose truth is "object" or "background". p_t is the
// probability that the prediction gives to the truth.
template <class V>
struct FocalTerms {
  V one_minus_pt;
  V nll;  // This is -log(p_t).
  // These are the derivatives of log(1 - p_t) and of `nll` by the prediction.
  V log_derivative;
  V nll_derivative;
};

// The prediction is a logit. Nothing is clamped, so a confidently wrong cell keeps its gradient.
struct FromLogit {
  template <class V, class Mask>
  LOSSOPS_INLINE FocalTerms<V> focal_terms(V logit, Mask object) const {
    const V direction = select(object, V(-1), V(1));
    const auto [one_minus_pt, pt, nll] = logistic(direction * logit);
    return {one_minus_pt, nll, direction * pt, direction * one_minus_pt};
  }
};

// The prediction is a probability. It and its complement are each clamped from below, because
// 1 - eps is inexact in float32.
struct FromProbability {
  Scalar eps;

  template <class V, class Mask>
  LOSSOPS_INLINE FocalTerms<V> focal_terms(V probability, Mask object) const {
    const V raw_pt = select(object, probability, V(1) - probability);
    const V raw_one_minus_pt = select(object, V(1) - probability, probability);
    const auto clamped_low = raw_pt < V(eps);
    const auto clamped_high = raw_one_minus_pt < V(eps);
    const V pt = select(clamped_low, V(eps), select(clamped_high, V(1) - V(eps), raw_pt));
    const V one_minus_pt =
        select(clamped_high, V(eps), select(clamped_low, V(1) - V(eps), raw_one_minus_pt));
    const V direction = select(clamped_low || clamped_high, V(0), select(object, V(-1), V(1)));
    return {one_minus_pt, -accurate_log(pt, -one_minus_pt), direction * reciprocal(one_minus_pt),
            direction * reciprocal(pt)};
  }
};

// The objects are the peaks of the Gaussians, which are exactly 1.
template <class V>
LOSSOPS_INLINE V count_of_objects(V target) {
  return select(target == V(1), V(1), V(0));
}

// The focal loss against a heatmap of Gaussians.
template <class Prediction, class Alpha = FixedPower<2>, class Beta = FixedPower<4>>
struct GaussianFocal : PointwiseFormula {
  static constexpr int kInputs = 2;
  static constexpr int kGrads = 1;
  static constexpr bool kHasWeight = true;
  static constexpr bool kSpecializeDtypes = Alpha::kSpecializeDtypes;

  Prediction prediction;
  Alpha alpha{};
  Beta beta{};

  template <class V>
  LOSSOPS_INLINE V value(V input, V target) const {
    const auto terms = prediction.focal_terms(input, target == V(1));
    return focal_weight(terms, target) * terms.nll;
  }

  template <class V>
  LOSSOPS_INLINE Array<V, kGrads> derivatives(V input, V target) const {
    const auto terms = prediction.focal_terms(input, target == V(1));
    return {
        focal_weight(terms, target) *
        (alpha.template exponent<V>() * terms.log_derivative * terms.nll + terms.nll_derivative)};
  }

  // The mean divides by the number of objects.
  template <class V>
  LOSSOPS_INLINE V weight(V /*input*/, V target) const {
    return count_of_objects(target);
  }

 private:
  // This weight is small for cells that are already right, and for background close to an object.
  template <class V>
  LOSSOPS_INLINE V focal_weight(const FocalTerms<V>& terms, V target) const {
    return select(target == V(1), V(1), beta(V(1) - target)) * alpha(terms.one_minus_pt);
  }
};

struct MaskedL1 : PointwiseFormula {
  static constexpr int kInputs = 3;
  static constexpr int kGrads = 1;

  Scalar scale = 1;

  template <class V>
  LOSSOPS_INLINE V value(V input, V target, V mask) const {
    return V(scale) * abs(error(input, target, mask));
  }

  template <class V>
  LOSSOPS_INLINE Array<V, kGrads> derivatives(V input, V target, V mask) const {
    return {V(scale) * sign(error(input, target, mask))};
  }

 private:
  template <class V>
  static LOSSOPS_INLINE V error(V input, V target, V mask) {
    return select(mask == V(1), input - target, V(0));
  }
};

}  // namespace lossops
