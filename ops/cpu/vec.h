// The CPU's value type: one register of the instruction set that this file is compiled for.
//
// Everything here lies in a namespace named after that set, so the linker can never give portable
// code a function that was built for AVX-512.
#pragma once

#include <cstdint>
#include <type_traits>

#include "ops/kernel/args.h"
#include "ops/math/math.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

namespace lossops {

inline constexpr Backend kBackend = Backend::LOSSOPS_ISA;

namespace cpu {
inline namespace LOSSOPS_ISA {

inline constexpr int kVectorBytes = kBackend == Backend::avx512 ? 64
                                    : kBackend == Backend::avx2 ? 32
                                                                : 16;

template <class T, int kLanes>
struct NativeOf {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from a dependent alias.
  typedef T type __attribute__((vector_size(kLanes * sizeof(T))));
};

template <class T, int kLanes>
using Native = typename NativeOf<T, kLanes>::type;

template <class Real>
struct Vec {
  static constexpr int kLanes = kVectorBytes / sizeof(Real);
  using Int = std::conditional_t<sizeof(Real) == 4, int32_t, int64_t>;
  using Reals = Native<Real, kLanes>;
  using Ints = Native<Int, kLanes>;

  struct Mask {
    Ints lanes;

    friend LOSSOPS_INLINE Mask operator&&(Mask a, Mask b) { return {a.lanes & b.lanes}; }
    friend LOSSOPS_INLINE Mask operator||(Mask a, Mask b) { return {a.lanes | b.lanes}; }

    friend LOSSOPS_INLINE bool any(Mask mask) {
      const auto words = __builtin_bit_cast(Native<uint64_t, kVectorBytes / 8>, mask.lanes);
      uint64_t all = 0;
      LOSSOPS_UNROLL
      for (int i = 0; i < kVectorBytes / 8; ++i) {
        all |= words[i];
      }
      return all != 0;
    }
  };

  Reals lanes;

  Vec() = default;
  LOSSOPS_INLINE explicit Vec(double value) : lanes(static_cast<Real>(value) - Reals{}) {}
  LOSSOPS_INLINE explicit Vec(Scalar value) : lanes(static_cast<Real>(value) - Reals{}) {}

  // This is no constructor, because GCC takes Reals for Real while it parses the class.
  static LOSSOPS_INLINE Vec of(Reals reals) {
    Vec vec;
    vec.lanes = reals;
    return vec;
  }

  // Returns the mask of the first `count` lanes.
  static LOSSOPS_INLINE Mask first(int count) {
    Ints index;
    LOSSOPS_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      index[lane] = lane;
    }
    return {index < count};
  }

  friend LOSSOPS_INLINE Vec operator-(Vec a) { return of(-a.lanes); }
  friend LOSSOPS_INLINE Vec operator+(Vec a, Vec b) { return of(a.lanes + b.lanes); }
  friend LOSSOPS_INLINE Vec operator-(Vec a, Vec b) { return of(a.lanes - b.lanes); }
  friend LOSSOPS_INLINE Vec operator*(Vec a, Vec b) { return of(a.lanes * b.lanes); }
  friend LOSSOPS_INLINE Vec operator/(Vec a, Vec b) { return of(a.lanes / b.lanes); }
  friend LOSSOPS_INLINE Mask operator==(Vec a, Vec b) { return {a.lanes == b.lanes}; }
  friend LOSSOPS_INLINE Mask operator!=(Vec a, Vec b) { return {a.lanes != b.lanes}; }
  friend LOSSOPS_INLINE Mask operator<(Vec a, Vec b) { return {a.lanes < b.lanes}; }
  friend LOSSOPS_INLINE Mask operator>(Vec a, Vec b) { return {a.lanes > b.lanes}; }
  friend LOSSOPS_INLINE Mask operator<=(Vec a, Vec b) { return {a.lanes <= b.lanes}; }
  friend LOSSOPS_INLINE Mask operator>=(Vec a, Vec b) { return {a.lanes >= b.lanes}; }

  friend LOSSOPS_INLINE Vec select(Mask condition, Vec a, Vec b) {
    return of(condition.lanes ? a.lanes : b.lanes);
  }
  friend LOSSOPS_INLINE Vec max(Vec a, Vec b) { return select(b > a, b, a); }
  friend LOSSOPS_INLINE Vec reciprocal(Vec a) { return Vec(1) / a; }
  friend LOSSOPS_INLINE Vec abs(Vec a) { return of_bits(a.bits() & ~Vec(-0.0).bits()); }

  [[nodiscard]] LOSSOPS_INLINE Ints bits() const { return __builtin_bit_cast(Ints, lanes); }
  static LOSSOPS_INLINE Vec of_bits(Ints bits) { return of(__builtin_bit_cast(Reals, bits)); }

  // Combines the lanes pairwise, and leaves the result in all of them.
  template <int kDistance = kLanes / 2, class Combine>
  [[nodiscard]] LOSSOPS_INLINE Vec reduce(Combine combine) const {
    if constexpr (kDistance == 0) {
      return *this;
    } else {
      const Vec partner = swapped<kDistance>(std::make_integer_sequence<int, kLanes>());
      return combine(*this, partner).template reduce<kDistance / 2>(combine);
    }
  }

  [[nodiscard]] LOSSOPS_INLINE Vec total() const {
    return reduce([](Vec a, Vec b) { return a + b; });
  }

 private:
  template <int kDistance, int... kLane>
  [[nodiscard]] LOSSOPS_INLINE Vec swapped(std::integer_sequence<int, kLane...> /*lanes*/) const {
    return of(Reals{lanes[kLane ^ kDistance]...});
  }
};

}  // namespace LOSSOPS_ISA
}  // namespace cpu

template <>
inline constexpr bool kIsSingle<cpu::Vec<float>> = true;

}  // namespace lossops
