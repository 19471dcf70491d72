// From a row's sums to its log-probability, entropy and logsumexp, and to their gradient.
#pragma once

#include "ops/families/softmax/logits.h"

namespace lossops {

template <class V>
struct RowSoftmax {
  V base;       // The total is measured from this logit.
  V log_total;  // This is logsumexp - base.
  V nll;
  V pt;            // This is the label's probability.
  V one_minus_pt;  // See Note [The label's column].
  V exp_to_p;      // A class's probability is this times its e.
  V offset_nll;    // This is logsumexp - offset.
  V entropy;

  LOSSOPS_INLINE RowSoftmax(const RowSums<V>& row, V label_logit) {
    // Measured from the label's logit, the nll is log1p of the rest. That could overflow only for a
    // label far below the offset.
    base = select(row.offset - label_logit > V(20), row.offset, label_logit);
    const V shift = exp(row.offset - base);
    const V rest = row.sums[RowSums<V>::kExp] * shift;
    const V own = exp(label_logit - base);
    log_total = accurate_log(rest + own, rest + (own - V(1)));
    const V inverse_total = V(1) / (rest + own);
    nll = logsumexp_from(label_logit);
    pt = own * inverse_total;
    one_minus_pt = rest * inverse_total;
    exp_to_p = shift * inverse_total;
    offset_nll = logsumexp_from(row.offset);
    entropy = mul_no_nan(pt, nll) + mul_no_nan(one_minus_pt, offset_nll) +
              row.sums[RowSums<V>::kExpGap] * exp_to_p;
  }

  // This starts from the sums of Note [The top class], in which the largest logit is 0. `others` is
  // the sum of e over all classes, less 1, and `exp_gap` that of -e * logit.
  LOSSOPS_INLINE RowSoftmax(V others, V exp_gap, V label_logit) {
    const V own = exp(label_logit);
    base = V(0);
    log_total = offset_nll = accurate_log(V(1) + others, others);
    nll = log_total - label_logit;
    exp_to_p = reciprocal(V(1) + others);
    pt = own * exp_to_p;
    one_minus_pt = (others + (V(1) - own)) * exp_to_p;
    entropy = log_total + exp_gap * exp_to_p;
  }

  // Returns logsumexp - origin, which a large common offset would swallow if it were added first.
  [[nodiscard]] LOSSOPS_INLINE V logsumexp_from(V origin) const {
    return (base - origin) + log_total;
  }
};

template <class V>
struct LossAndCoefs {
  V loss;
  LogitGradCoefs<V> coefs;
};

// A row with no upstream gradient gets none, even if all of its classes are masked.
template <class V>
LOSSOPS_INLINE LossAndCoefs<V> log_prob_row(V offset, const RowSoftmax<V>& softmax, V by_log_prob,
                                            V by_entropy, V by_logsumexp) {
  const V rest =
      by_logsumexp - by_log_prob + mul_no_nan(by_entropy, softmax.offset_nll - softmax.entropy);
  const V own = by_logsumexp + mul_no_nan(by_entropy, softmax.nll - softmax.entropy);
  return {-softmax.nll,
          {offset, mul_no_nan(rest, softmax.exp_to_p), mul_no_nan(by_entropy, softmax.exp_to_p),
           V(0), V(0),
           mul_no_nan(by_log_prob, softmax.one_minus_pt) +
               select(own == V(0), own, mul_no_nan(softmax.pt, own))}};
}

}  // namespace lossops
