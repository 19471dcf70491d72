// What the families' concepts ask of a formula's functions. Each is a template over the value type,
// for which a double stands here.
#pragma once

#include "ops/math/math.h"

namespace lossops {

template <int>
using DoubleAt = double;

template <class Formula, int kDerivatives, class Positions>
inline constexpr bool kHasFunctions = false;

template <class Formula, int kDerivatives, int... kPosition>
inline constexpr bool
    kHasFunctions<Formula, kDerivatives, std::integer_sequence<int, kPosition...>> =
        requires(const Formula formula, DoubleAt<kPosition>... x) {
  { formula.value(x...) } -> std::same_as<double>;
  { formula.derivatives(x...) } -> std::same_as<Array<double, kDerivatives>>;
};

// The formula has `V value(V...)` and `Array<V, kDerivatives> derivatives(V...)`, and each takes
// `kParameters` values.
template <class Formula, int kParameters, int kDerivatives>
concept HasValueAndDerivatives =
    kHasFunctions<Formula, kDerivatives, std::make_integer_sequence<int, kParameters>>;

}  // namespace lossops
