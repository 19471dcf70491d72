// The primitives of ops/math/math.h for a CUDA thread's own float or double.
//
// The float versions use the special function unit directly, where libm's would leave
// half-precision kernels bound by arithmetic. Each states its error; the contract allows 1e-5.
#pragma once

#include "ops/math/basics.h"

namespace lossops {

template <class Real>
LOSSOPS_INLINE Real select(bool condition, Real a, Real b) {
  return condition ? a : b;
}

inline constexpr float kLog2E = 1.44269504F;

// The relative error is within 2^-22. Results under 2^-126 become 0.
LOSSOPS_INLINE float exp2_approx(float x) {
  float result;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// The relative error is within 2^-22 + |x| * 2^-24.
LOSSOPS_INLINE float exp(float x) { return exp2_approx(x * kLog2E); }

// The error is within one unit in the last place.
LOSSOPS_INLINE float reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

// The relative error is within 3e-6. The hardware's is absolute, so close to 1 a series takes over.
LOSSOPS_INLINE float accurate_log(float y, float excess) {
  float series = -1.0F / 6;
  LOSSOPS_UNROLL
  for (int power = 5; power > 0; --power) {
    series = series * excess + (power % 2 == 1 ? 1.0F : -1.0F) / static_cast<float>(power);
  }
  float log2;
  asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(log2) : "f"(y));
  const bool near = fabsf(excess) < 0.125F;
  return (near ? series : log2) * (near ? excess : 0.693147181F);
}

LOSSOPS_INLINE float sqrt(float x) { return sqrtf(x); }
LOSSOPS_INLINE float pow(float x, float y) { return powf(x, y); }
LOSSOPS_INLINE float abs(float x) { return fabsf(x); }
LOSSOPS_INLINE float max(float a, float b) { return fmaxf(a, b); }

// These are not inlined: each is hundreds of instructions, and an unrolled kernel has dozens of
// calls.
static __device__ __noinline__ double exp(double x) { return ::exp(x); }
static __device__ __noinline__ double pow(double x, double y) { return ::pow(x, y); }
static __device__ __noinline__ double accurate_log(double y, double excess) {
  return fabs(excess) < 0.5 ? log1p(excess) : log(y);
}

LOSSOPS_INLINE double reciprocal(double x) { return 1 / x; }
LOSSOPS_INLINE double sqrt(double x) { return ::sqrt(x); }
LOSSOPS_INLINE double abs(double x) { return fabs(x); }
LOSSOPS_INLINE double max(double a, double b) { return fmax(a, b); }

}  // namespace lossops
