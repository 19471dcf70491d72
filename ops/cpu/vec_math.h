// The transcendental primitives of ops/math/math.h for Vec, each within a few units in the last
// place. They are our own because not every build of libtorch exports Sleef.
#pragma once

#include <limits>

#include "ops/cpu/vec.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

template <class Real>
struct Format {
  static constexpr bool kFloat = sizeof(Real) == 4;
  static constexpr int kFractionBits = std::numeric_limits<Real>::digits - 1;
  static constexpr int kBias = std::numeric_limits<Real>::max_exponent - 1;
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();
  // Adding this rounds a small number to an integer, and leaves that in the low bits.
  static constexpr double kRounder = 1.5 * static_cast<double>(int64_t{1} << kFractionBits);
  static constexpr double kLog2E = 1.4426950408889634;
  // log(2) in two parts, the first short enough to be multiplied by an exponent exactly.
  static constexpr double kLn2High = 0.693145751953125;
  static constexpr double kLn2Low = 1.42860682030941723212e-6;
};

// 1/kFirst! + x/(kFirst + 1)! + ..., up to the term that divides by kLast!.
template <int kFirst, int kLast, int64_t kFactorial, class V>
LOSSOPS_INLINE V exp_series(V x) {
  if constexpr (kFirst == kLast) {
    return V(1.0 / kFactorial);
  } else {
    return V(1.0 / kFactorial) + x * exp_series<kFirst + 1, kLast, kFactorial*(kFirst + 1)>(x);
  }
}

// 1/kFirst + x/(kFirst + 2) + ..., up to the term that divides by kLast.
template <int kFirst, int kLast, class V>
LOSSOPS_INLINE V odd_series(V x) {
  if constexpr (kFirst == kLast) {
    return V(1.0 / kFirst);
  } else {
    return V(1.0 / kFirst) + x * odd_series<kFirst + 2, kLast>(x);
  }
}

// The argument must be at most 0, which is all that a stable formula needs. Subnormal results
// become 0.
template <class Real>
LOSSOPS_INLINE Vec<Real> exp(Vec<Real> x) {
  using V = Vec<Real>;
  using F = Format<Real>;
  const V lowest(F::kFloat ? -87 : -708);
  const auto exp_of_rest = [](V whole, V exponent) {
    return exp_series<0, (F::kFloat ? 6 : 13), 1>(whole - exponent * V(F::kLn2High) -
                                                  exponent * V(F::kLn2Low));
  };
#ifdef __AVX512F__
  if constexpr (F::kFloat) {
    const V exponent = x * V(F::kLog2E) + V(F::kRounder) - V(F::kRounder);
    const __mmask16 normal = _mm512_cmp_ps_mask(x.lanes, lowest.lanes, _CMP_NLT_UQ);
    return V::of(_mm512_maskz_scalef_ps(normal, exp_of_rest(x, exponent).lanes, exponent.lanes));
  }
#endif
  const V bounded = select(x < lowest, lowest, x);
  const V rounded = bounded * V(F::kLog2E) + V(F::kRounder);
  const V power = V::of_bits((rounded.bits() + F::kBias) << F::kFractionBits);
  return select(x < lowest, V(0), power * exp_of_rest(bounded, rounded - V(F::kRounder)));
}

// `y` must be 0, normal or not finite.
template <class Real>
LOSSOPS_INLINE Vec<Real> accurate_log(Vec<Real> y, Vec<Real> excess) {
  using V = Vec<Real>;
  using F = Format<Real>;
  // y = 2^exponent * (1 + rest), with 1 + rest within a factor of sqrt(2) of 1.
  const auto shift = (y.bits() - V(0.7071067811865476).bits()) >> F::kFractionBits;
  const V exponent = V::of_bits(shift + V(F::kRounder).bits()) - V(F::kRounder);
  const V rest =
      select(exponent == V(0), excess, V::of_bits(y.bits() - (shift << F::kFractionBits)) - V(1));
  const V ratio = rest / (V(2) + rest);  // log(1 + rest) = 2 atanh(ratio)
  const V result = exponent * V(F::kLn2High + F::kLn2Low) +
                   (ratio + ratio) * odd_series<1, (F::kFloat ? 7 : 21)>(ratio * ratio);
  return select(y < V(F::kInfinity), select(y == V(0), V(-F::kInfinity), result), y);
}

template <class Real>
LOSSOPS_INLINE Vec<Real> sqrt(Vec<Real> x) {
#ifdef __AVX512F__
  if constexpr (sizeof(Real) == 4) {
    return Vec<Real>::of(_mm512_maskz_sqrt_ps(0xffff, x.lanes));
  }
#elif defined(__AVX2__)
  if constexpr (sizeof(Real) == 4) {
    return Vec<Real>::of(_mm256_sqrt_ps(x.lanes));
  }
#endif
  for (int lane = 0; lane < Vec<Real>::kLanes; ++lane) {
    x.lanes[lane] = static_cast<Real>(__builtin_sqrt(x.lanes[lane]));
  }
  return x;
}

// This goes lane by lane, as only untuned options use it.
template <class Real>
Vec<Real> pow(Vec<Real> x, Vec<Real> y) {
  for (int lane = 0; lane < Vec<Real>::kLanes; ++lane) {
    x.lanes[lane] = static_cast<Real>(__builtin_pow(x.lanes[lane], y.lanes[lane]));
  }
  return x;
}

static_assert(Value<Vec<float>> && Value<Vec<double>>);

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
