// One position's softmax and gradient, for any value type V. See Note [The label's column].
#pragma once

#include "ops/families/softmax/log_probs.h"

namespace lossops::segmentation {

// `rest` is the sum of exp(logit - offset) over the other classes, and `label_gap` is the label's
// logit - offset. The offset is the label's logit or the largest.
template <class V>
LOSSOPS_INLINE RowSoftmax<V> softmax_of(V rest, V label_gap) {
  return {rest + (exp(label_gap) - V(1)), V(0), label_gap};
}

// With g a class's upstream gradient for its predicted sum, the gradient of a logit other than the
// label's is p * (g + shift).
template <class V>
struct PositionGrads {
  V shift;
  V of_label;

  // `weighted_rest` is `rest` with each term times its g. `by_label` is the label's g plus the
  // upstream gradient of its intersection, and `by_nll` that of the position's cross-entropy.
  LOSSOPS_INLINE PositionGrads(const RowSoftmax<V>& softmax, V weighted_rest, V by_label,
                               V by_nll) {
    const V from_rest = weighted_rest * softmax.exp_to_p;
    shift = by_nll - (from_rest + softmax.pt * by_label);
    of_label =
        softmax.pt * (softmax.one_minus_pt * by_label - from_rest) - by_nll * softmax.one_minus_pt;
  }
};

}  // namespace lossops::segmentation
