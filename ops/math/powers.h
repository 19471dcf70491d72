// Exponents of a formula: the usual ones at compile time, and any other. For any value type V.
#pragma once

#include "ops/math/math.h"

namespace lossops {

template <int kExponent>
struct FixedPower {
  static_assert(kExponent == 2 || kExponent == 4);
  static constexpr bool kSpecializeDtypes = true;

  template <class V>
  [[nodiscard]] LOSSOPS_INLINE V exponent() const {
    return V(kExponent);
  }

  template <class V>
  LOSSOPS_INLINE V operator()(V base) const {
    return kExponent == 2 ? square(base) : square(square(base));
  }

  template <class V>
  LOSSOPS_INLINE V derivative(V base) const {
    return V(kExponent) * (kExponent == 2 ? base : base * square(base));
  }
};

// Raises the base's magnitude to an exponent of at least 0. It uses exp and log, which unlike pow
// are vectorized.
struct AnyPower {
  static constexpr bool kSpecializeDtypes = false;

  Scalar value;

  template <class V>
  [[nodiscard]] LOSSOPS_INLINE V exponent() const {
    return V(value);
  }

  template <class V>
  LOSSOPS_INLINE V operator()(V base) const {
    if (value.f32 == 0) {
      return V(1) + V(0) * base;  // The product passes a NaN on.
    }
    // Each branch gets a harmless argument where it is not taken, for autograd's sake.
    const auto vanishes = abs(base) <= V(smallest_normal());
    const V size = select(vanishes, V(1), abs(base));
    const V logarithm = V(value) * accurate_log(size, size - V(1));
    const auto grows = logarithm > V(0);
    const V decay = exp(select(grows, -logarithm, logarithm));
    return select(vanishes, V(0), select(grows, reciprocal(select(grows, decay, V(1))), decay));
  }

  template <class V>
  LOSSOPS_INLINE V derivative(V base) const {
    return select(abs(base) <= V(smallest_normal()), V(0),
                  V(value) * (*this)(base)*reciprocal(base));
  }
};

}  // namespace lossops
