// A formula means the same on tensors as it does in a kernel.
#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include "ops/dispatch/expr.h"

namespace lossops::testing {
namespace {

template <Value V>
std::vector<V> every_primitive(const V& a, const V& b) {
  const auto holds = [](const auto& condition) { return select(condition, V(1), V(0)); };
  return {-a,
          a + b,
          a - b,
          a * b,
          a / b,
          V(3) / b,
          a / V(3),
          a * (V(3) / V(2)),
          holds(a == b),
          holds(a != b),
          holds(a < b),
          holds(a > b),
          holds(a <= b),
          holds(a >= b),
          holds(a < b && a > V(1)),
          holds(a < b || a > V(2)),
          abs(-a),
          exp(a),
          sqrt(a),
          reciprocal(a),
          pow(a, b),
          pow(a, V(3)),
          max(a, b),
          accurate_log(a, a - V(1))};
}

TEST(ValueTest, ExprComputesWhatADoubleDoes) {
  const auto expr = [](double x) { return Expr(at::scalar_tensor(x, at::kDouble)); };
  for (const double a : {0.75, 1.5, 2.5}) {
    const std::vector<double> expected = every_primitive(a, 1.5);
    const std::vector<Expr> results = every_primitive(expr(a), expr(1.5));
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_NEAR(results[i].tensor().item<double>(), expected[i], 1e-14) << i << " at " << a;
    }
  }
}

}  // namespace
}  // namespace lossops::testing
