// A row of G as a multiple of E = exp(logit - offset), for an offset that was guessed before the
// row was read. See Note [Exponentials from the accumulators].
#pragma once

#include "ops/families/linear/row.h"

namespace lossops::linear {

// A row's largest logit may be this far from the guess. E is then below 3e17, which leaves the
// row's scale times a small gradient and a small input far above bfloat16's underflow.
inline constexpr float kMaxOffsetError = 40;

// Records the multiple, and returns the value for E's label column. `to_offset` times E is
// measured from the offset of `coefs` and `sums`.
template <class Real>
LOSSOPS_INLINE Real record_row_scale(const Batch<Real>& batch, int64_t row,
                                     const LogitGradCoefs<Real>& coefs, const RowSums<Real>& sums,
                                     Real to_offset) {
  // The multiple must carry the label's gradient even where it is 0, as for log_prob + logsumexp.
  // This much adds no more than a rounding to the row.
  const Real least =
      Real(0x1p-24) * abs(coefs.label_gradient) / max(sums.sums[RowSums<Real>::kExp], Real(1));
  const Real exact = coefs.exp_coef + coefs.weighted_exp_coef;
  const Real scale = (abs(exact) < least ? least : exact) * to_offset;
  write_if_wanted(batch.row_scales, row, scale);
  return scale == 0 ? 0 : coefs.label_gradient / scale;
}

}  // namespace lossops::linear
