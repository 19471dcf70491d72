// The macros and small types that formulas share with every back end.
#pragma once

#include <cstdint>
#include <limits>
#include <utility>

#ifdef __CUDACC__
#define LOSSOPS_INLINE __device__ __forceinline__
#define LOSSOPS_ANYWHERE __host__ LOSSOPS_INLINE
#define LOSSOPS_UNROLL _Pragma("unroll")
#define LOSSOPS_NO_UNROLL _Pragma("unroll 1")
#define LOSSOPS_INLINE_LAMBDA
#else
// Functions are always inlined, so that portable code cannot link to a copy built for AVX-512.
#define LOSSOPS_INLINE inline __attribute__((always_inline))
#define LOSSOPS_ANYWHERE LOSSOPS_INLINE
#define LOSSOPS_UNROLL _Pragma("GCC unroll 16")
#define LOSSOPS_NO_UNROLL
// GCC leaves a large lambda out of line, even in a flattened function.
#define LOSSOPS_INLINE_LAMBDA __attribute__((always_inline))
#endif

namespace lossops {

// An option of a formula in both precisions, so that no kernel converts it: write `V(margin)`.
struct Scalar {
  float f32;
  double f64;

  constexpr Scalar(double value) : f32(static_cast<float>(value)), f64(value) {}
  constexpr Scalar(float f32, double f64) : f32(f32), f64(f64) {}
  LOSSOPS_INLINE explicit operator float() const { return f32; }
  LOSSOPS_INLINE explicit operator double() const { return f64; }
};

LOSSOPS_ANYWHERE constexpr Scalar smallest_normal() {
  return {std::numeric_limits<float>::min(), std::numeric_limits<double>::min()};
}

// A fixed array that can be returned, and may be empty.
template <class V, int N>
struct Array {
  V items[N > 0 ? N : 1];

  LOSSOPS_ANYWHERE V& operator[](int i) { return items[i]; }
  LOSSOPS_ANYWHERE const V& operator[](int i) const { return items[i]; }
};

template <class Function, class V, int N, int... kIndex>
LOSSOPS_INLINE auto apply(Function function, const Array<V, N>& values,
                          std::integer_sequence<int, kIndex...> /*indices*/) {
  return function(values[kIndex]...);
}

// Calls `function` with the values as its arguments, so that formulas can name them.
template <class Function, class V, int N>
LOSSOPS_INLINE auto apply(Function function, const Array<V, N>& values) {
  return apply(function, values, std::make_integer_sequence<int, N>());
}

template <class T>
LOSSOPS_ANYWHERE constexpr T ceil_div(T count, T size) {
  return (count + size - 1) / size;
}

template <class T>
LOSSOPS_ANYWHERE constexpr T round_up(T count, T size) {
  return ceil_div(count, size) * size;
}

template <class T>
LOSSOPS_ANYWHERE constexpr T min(T a, T b) {
  return a < b ? a : b;
}

}  // namespace lossops
