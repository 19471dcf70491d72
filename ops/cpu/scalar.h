// The primitives of ops/math/math.h for one double, where work is too scattered to fill a vector.
#pragma once

#include "ops/math/basics.h"

namespace lossops {

LOSSOPS_INLINE double select(bool condition, double a, double b) { return condition ? a : b; }
LOSSOPS_INLINE double exp(double x) { return __builtin_exp(x); }
LOSSOPS_INLINE double sqrt(double x) { return __builtin_sqrt(x); }
LOSSOPS_INLINE double pow(double x, double y) { return __builtin_pow(x, y); }
LOSSOPS_INLINE double abs(double x) { return __builtin_fabs(x); }
LOSSOPS_INLINE double reciprocal(double x) { return 1 / x; }
LOSSOPS_INLINE double max(double a, double b) { return b > a ? b : a; }

LOSSOPS_INLINE double accurate_log(double y, double excess) {
  return abs(excess) < 0.5 ? __builtin_log1p(excess) : __builtin_log(y);
}

}  // namespace lossops
