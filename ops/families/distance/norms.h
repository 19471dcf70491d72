// The norms of the row distance family, as running sums over a row's differences.
#pragma once

#include "ops/math/math.h"

namespace lossops {

// What backward needs of one distance: the gradient is `factor * direction(difference, distance)`.
template <class V>
struct NormResult {
  V distance;
  V factor;
};

// The factor is 0 at the kink, and NaN at an infinite distance so that loss scaling notices the
// overflow.
template <class V>
LOSSOPS_INLINE V usable_factor(V factor, V distance) {
  return select(distance == V(0), V(0), factor + V(0) * distance);
}

struct EuclideanNorm {
  static constexpr bool kScaled = false;

  template <class V>
  LOSSOPS_INLINE V term(V difference, V /*row_max*/) const {
    return square(difference);
  }

  template <class V>
  LOSSOPS_INLINE NormResult<V> finish(V sum, V /*row_max*/) const {
    const V distance = sqrt(sum);
    return {distance, usable_factor(reciprocal(distance), distance)};
  }

  template <class V>
  LOSSOPS_INLINE V direction(V difference, V /*distance*/) const {
    return difference;
  }
};

struct ManhattanNorm {
  static constexpr bool kScaled = false;

  template <class V>
  LOSSOPS_INLINE V term(V difference, V /*row_max*/) const {
    return abs(difference);
  }

  template <class V>
  LOSSOPS_INLINE NormResult<V> finish(V sum, V /*row_max*/) const {
    return {sum, V(1)};
  }

  template <class V>
  LOSSOPS_INLINE V direction(V difference, V /*distance*/) const {
    return sign(difference);
  }
};

// This norm takes any other p. Differences are divided by the one that dominates (the largest, or
// for a negative p the smallest), so no power overflows, and for an infinite p the sum counts the
// ties.
struct AnyNorm {
  static constexpr bool kScaled = true;

  double p;
  bool infinite;

  // The row's running maximum is the largest of these ranks.
  template <class V>
  LOSSOPS_INLINE V rank(V difference) const {
    return p < 0 ? -abs(difference) : abs(difference);
  }

  template <class V>
  LOSSOPS_INLINE V term(V difference, V row_max) const {
    if (p == 0) {
      return select(abs(difference) > V(0), V(1), abs(difference));
    }
    return pow(ratio(difference, row_max), V(p));
  }

  template <class V>
  LOSSOPS_INLINE V rescale(V sum, V old_max, V row_max) const {
    return p == 0 ? sum : mul_no_nan(sum, term(old_max, row_max));
  }

  template <class V>
  LOSSOPS_INLINE NormResult<V> finish(V sum, V row_max) const {
    if (p == 0) {
      return {sum, V(0)};
    }
    if (infinite) {
      return {abs(row_max) + V(0) * sum, reciprocal(sum)};  // The product passes a NaN on.
    }
    const V distance = abs(row_max) * pow(sum, V(1 / p));
    return {distance, usable_factor(V(1), distance)};
  }

  template <class V>
  LOSSOPS_INLINE V direction(V difference, V distance) const {
    return mul_no_nan(sign(difference), pow(ratio(difference, distance), V(p - 1)));
  }

 private:
  // The ratio is exactly 1 for equal magnitudes, also where both are 0 or infinite.
  template <class V>
  static LOSSOPS_INLINE V ratio(V a, V b) {
    return select(abs(a) == abs(b), V(1), abs(a / b));
  }
};

}  // namespace lossops
