// The dense terms of CenterNet's loss (Zhou et al., arXiv:1904.07850), which three losses share.
#pragma once

#include "ops/families/pointwise/contract.h"
#include "ops/math/powers.h"

namespace lossops {

// How a heatmap cell's prediction fares against the truth, which is "object" or "background".
template <class V>
struct Verdict {
  V wrong;     // the probability given to the wrong answer
  V surprise;  // -log of the probability given to the right one
  // The slope of `wrong` by the prediction, over `wrong`; and that of `surprise`.
  V wrong_rate;
  V surprise_slope;
};

// The prediction is a logit. Nothing is clamped, so a confidently wrong cell keeps its gradient.
struct FromLogit {
  template <class V, class Mask>
  LOSSOPS_INLINE Verdict<V> judge(V logit, Mask object) const {
    const V towards_wrong = select(object, V(-1), V(1));
    const auto [wrong, right, surprise] = logistic(towards_wrong * logit);
    return {wrong, surprise, towards_wrong * right, towards_wrong * wrong};
  }
};

// The prediction is a probability. It and its complement are each clamped from below, because
// 1 - eps is inexact in float32.
struct FromProbability {
  Constant eps;

  template <class V, class Mask>
  LOSSOPS_INLINE Verdict<V> judge(V probability, Mask object) const {
    const V raw_right = select(object, probability, V(1) - probability);
    const V raw_wrong = select(object, V(1) - probability, probability);
    const auto hopeless = raw_right < V(eps);
    const auto certain = raw_wrong < V(eps);
    const V right = select(hopeless, V(eps), select(certain, V(1) - V(eps), raw_right));
    const V wrong = select(certain, V(eps), select(hopeless, V(1) - V(eps), raw_wrong));
    const V towards_wrong = select(hopeless || certain, V(0), select(object, V(-1), V(1)));
    return {wrong, -log_near(right, -wrong), towards_wrong * reciprocal(wrong),
            towards_wrong * reciprocal(right)};
  }
};

// The focal loss against a heatmap of Gaussians, whose peaks (exactly 1) are the objects.
template <class Prediction, class Alpha = FixedPower<2>, class Beta = FixedPower<4>>
struct GaussianFocal : PointwiseFormula {
  static constexpr int kInputs = 2;
  static constexpr int kGrads = 1;
  static constexpr int kCountedInput = 1;
  static constexpr bool kCommon = Alpha::kCommon;

  Prediction prediction;
  Alpha alpha{};
  Beta beta{};

  template <class V>
  LOSSOPS_INLINE V value(V input, V target) const {
    const auto verdict = prediction.judge(input, target == V(1));
    return focus(verdict, target) * verdict.surprise;
  }

  template <class V>
  LOSSOPS_INLINE Values<V, kGrads> slopes(V input, V target) const {
    const auto verdict = prediction.judge(input, target == V(1));
    return {focus(verdict, target) *
            (alpha.template exponent<V>() * verdict.wrong_rate * verdict.surprise +
             verdict.surprise_slope)};
  }

 private:
  // Plays down the cells that are already right, and the background close to an object.
  template <class V>
  LOSSOPS_INLINE V focus(const Verdict<V>& verdict, V target) const {
    return select(target == V(1), V(1), beta(V(1) - target)) * alpha(verdict.wrong);
  }
};

struct MaskedL1 : PointwiseFormula {
  static constexpr int kInputs = 3;
  static constexpr int kGrads = 1;
  static constexpr int kMaskInput = 2;

  Constant scale = 1;

  template <class V>
  LOSSOPS_INLINE V value(V input, V target, V mask) const {
    return V(scale) * abs(error(input, target, mask));
  }

  template <class V>
  LOSSOPS_INLINE Values<V, kGrads> slopes(V input, V target, V mask) const {
    return {V(scale) * sign(error(input, target, mask))};
  }

 private:
  template <class V>
  static LOSSOPS_INLINE V error(V input, V target, V mask) {
    return select(mask == V(1), input - target, V(0));
  }
};

}  // namespace lossops
