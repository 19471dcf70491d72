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
  static constexpr bool kCommon = Power::kCommon;

  Power focus;
  Constant epsilon;
  Constant positive_weight;
  Constant negative_weight;

  template <class V>
  LOSSOPS_INLINE V value(V logit, V target) const {
    const Guess<V> guess(logit, target);
    return weight(target) * focus(guess.miss) * poly(guess);
  }

  template <class V>
  LOSSOPS_INLINE Values<V, kGrads> slopes(V logit, V target) const {
    const Guess<V> guess(logit, target);
    const V slope = focus(guess.miss) * (guess.surprise_slope + V(epsilon) * guess.miss_slope) +
                    focus.slope(guess.miss) * guess.miss_slope * poly(guess);
    return {weight(target) * select(logit > V(0), slope, -slope)};
  }

 private:
  // Everything is a sum of terms of one sign, so a confident logit keeps its small loss. The slopes
  // are by the logit's size.
  template <class V>
  struct Guess {
    V miss;      // 1 - p_t
    V surprise;  // the binary cross-entropy
    V miss_slope;
    V surprise_slope;

    LOSSOPS_INLINE Guess(V logit, V target) {
      const auto positive = logit > V(0);
      const V size = size_of(logit);
      const V agreeing = select(positive, target, V(1) - target);
      const V opposing = select(positive, V(1) - target, target);
      const auto [doubt, confidence, least_surprise] = lower_logistic(-size);
      // Not `times`, which would hide the slope by a hard target from autograd.
      const auto certain = size == infinity<V>() && opposing == V(0);
      miss = confidence * opposing + doubt * agreeing;
      surprise = least_surprise + opposing * select(certain, V(0), size);
      miss_slope = confidence * doubt * (opposing - agreeing);
      surprise_slope = confidence * opposing - doubt * agreeing;
    }
  };

  template <class V>
  LOSSOPS_INLINE V poly(const Guess<V>& guess) const {
    return guess.surprise + V(epsilon) * guess.miss;
  }

  template <class V>
  LOSSOPS_INLINE V weight(V target) const {
    return V(positive_weight) * target + V(negative_weight) * (V(1) - target);
  }
};

}  // namespace lossops
