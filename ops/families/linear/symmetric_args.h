// What the kernels of the symmetric loss pass on to each other.
//
// Note [The symmetric loss]
// The queries are the rows and the keys the classes, and pair i is on the diagonal. Its loss takes
// a softmax along row i and one along column i. A column's sum is known only after the last chunk,
// so there are two passes, and four products. The first pass only sums. The second makes the logits
// again, and writes G: off the diagonal, a row's multiple of exp(logit) plus a column's.
#pragma once

#include "ops/math/math.h"

namespace lossops::linear {

// The sum of exp(logit - offset) over some negatives.
template <class V>
struct ExpSum {
  V offset;
  V sum;

  LOSSOPS_INLINE void merge(const ExpSum& other) {
    const auto is_higher = other.offset > offset;
    const V decay = exp(-abs(other.offset - offset));
    sum = select(is_higher, sum * decay + other.sum, sum + other.sum * decay);
    offset = select(is_higher, other.offset, offset);
  }
};

// What the first pass finds out about a pair.
template <class Real>
struct PairSums {
  Real logit;
  ExpSum<Real> of_query;
  ExpSum<Real> of_key;
  Real logit_unit;  // The logit and the offsets are in this unit, which depends on the path.

  // This leaves `of_key` alone, as earlier chunks may have added to it.
  LOSSOPS_INLINE void record_row(Real own_logit, ExpSum<Real> negatives, Real unit) {
    logit = own_logit;
    of_query = negatives;
    logit_unit = unit;
  }
};

inline constexpr int64_t kPairSumsSize = sizeof(PairSums<float>) / sizeof(float);

// One softmax's part of G.
template <class V>
struct ScaledExp {
  V offset;
  V factor;

  LOSSOPS_INLINE V operator()(V logit) const { return factor * exp(logit - offset); }
};

// These arrays are aligned for vector loads.
template <class Real>
struct ScaledExps {
  Real* offsets = nullptr;
  Real* factors = nullptr;

  LOSSOPS_INLINE ScaledExp<Real> operator[](int64_t i) const { return {offsets[i], factors[i]}; }
};

// What the second pass makes G from. The arrays are null if there is no second pass.
template <class Real>
struct PairGrads {
  ScaledExps<Real> of_queries;
  ScaledExps<Real> of_keys;
  Real* diagonal = nullptr;
  Real logit_unit = 1;  // The offsets are in this unit.
};

}  // namespace lossops::linear
