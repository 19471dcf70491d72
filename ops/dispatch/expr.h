// The value type that turns a formula into ATen operators, which autograd can differentiate to any
// order. See ops/math/math.h.
#pragma once

#include <ATen/core/Tensor.h>

#include "ops/math/math.h"

namespace lossops {

using at::Tensor;

// A tensor, or a number that has not met one yet.
class Expr {
 public:
  struct Mask {
    Tensor tensor;
    at::ScalarType compared;  // A choice between two numbers gets this type.
  };

  Expr() = default;
  explicit Expr(Scalar number) : number_(number.f64) {}
  explicit Expr(Tensor tensor) : tensor_(std::move(tensor)) {}

  [[nodiscard]] bool is_number() const { return !tensor_.defined(); }
  [[nodiscard]] double number() const { return number_; }
  [[nodiscard]] const Tensor& tensor() const { return tensor_; }

 private:
  Tensor tensor_;
  double number_ = 0;
};

Expr operator-(const Expr& a);
Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);
Expr::Mask operator==(const Expr& a, const Expr& b);
Expr::Mask operator!=(const Expr& a, const Expr& b);
Expr::Mask operator<(const Expr& a, const Expr& b);
Expr::Mask operator>(const Expr& a, const Expr& b);
Expr::Mask operator<=(const Expr& a, const Expr& b);
Expr::Mask operator>=(const Expr& a, const Expr& b);
Expr::Mask operator&&(const Expr::Mask& a, const Expr::Mask& b);
Expr::Mask operator||(const Expr::Mask& a, const Expr::Mask& b);

// Autograd takes the result for a constant.
Expr detached(const Expr& x);

Expr select(const Expr::Mask& condition, const Expr& a, const Expr& b);
Expr abs(const Expr& x);
Expr exp(const Expr& x);
Expr sqrt(const Expr& x);
Expr reciprocal(const Expr& x);
Expr pow(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
Expr accurate_log(const Expr& y, const Expr& excess);

static_assert(Value<Expr>);

}  // namespace lossops
