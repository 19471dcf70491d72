#pragma once

#include "ops/families/distance/contract.h"

namespace lossops {

// Asks that the negative be farther from the anchor than the positive is, by the margin. With
// `swap` it must be that far from the positive too.
struct TripletMargin {
  static constexpr int kInputs = 3;

  Scalar margin;
  bool swap;

  template <class V>
  LOSSOPS_INLINE V value(V /*target*/, V anchor_positive, V anchor_negative,
                         V positive_negative) const {
    V nearest = anchor_negative;
    if (swap) {
      // The mean serves a tie, where it splits the gradient, and a NaN, which it passes on.
      nearest = select(anchor_negative < positive_negative, anchor_negative,
                       select(positive_negative < anchor_negative, positive_negative,
                              V(0.5) * (anchor_negative + positive_negative)));
    }
    return relu(anchor_positive - nearest + V(margin));
  }

  template <class V>
  LOSSOPS_INLINE Array<V, 3> derivatives(V target, V anchor_positive, V anchor_negative,
                                         V positive_negative) const {
    const V loss = value(target, anchor_positive, anchor_negative, positive_negative);
    const V active = select(loss > V(0), V(1), loss);  // A NaN loss gives NaN gradients.
    const V swapped = swap ? V(0.5) + V(0.5) * sign(anchor_negative - positive_negative) : V(0);
    return {active, active * (swapped - V(1)), -active * swapped};
  }
};

}  // namespace lossops
