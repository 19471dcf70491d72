#include "ops/dispatch/expr.h"

#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/where.h>

namespace lossops {
namespace {

Tensor lifted(const Expr& x, const at::TensorOptions& options) {
  return x.is_number() ? at::scalar_tensor(x.number(), options) : x.tensor();
}

// Calls `combine` with two tensors, of which at least one was given.
template <class Combine>
Tensor on_tensors(const Expr& a, const Expr& b, Combine combine) {
  const at::TensorOptions options = (a.is_number() ? b : a).tensor().options();
  return combine(lifted(a, options), lifted(b, options));
}

template <class Compare>
Expr::Mask compared(const Expr& a, const Expr& b, Compare compare) {
  return {on_tensors(a, b, compare), (a.is_number() ? b : a).tensor().scalar_type()};
}

}  // namespace

Expr operator-(const Expr& a) { return a.is_number() ? Expr(-a.number()) : Expr(a.tensor().neg()); }

Expr operator+(const Expr& a, const Expr& b) {
  if (b.is_number()) {
    return a.is_number() ? Expr(a.number() + b.number()) : Expr(a.tensor().add(b.number()));
  }
  return Expr(a.is_number() ? b.tensor().add(a.number()) : a.tensor().add(b.tensor()));
}

Expr operator-(const Expr& a, const Expr& b) {
  return a.is_number() || b.is_number() ? a + -b : Expr(a.tensor().sub(b.tensor()));
}

Expr operator*(const Expr& a, const Expr& b) {
  if (b.is_number()) {
    return a.is_number() ? Expr(a.number() * b.number()) : Expr(a.tensor().mul(b.number()));
  }
  return Expr(a.is_number() ? b.tensor().mul(a.number()) : a.tensor().mul(b.tensor()));
}

Expr operator/(const Expr& a, const Expr& b) {
  return a.is_number() && b.is_number()
             ? Expr(a.number() / b.number())
             : Expr(on_tensors(a, b, [](const Tensor& x, const Tensor& y) { return x.div(y); }));
}

Expr::Mask operator==(const Expr& a, const Expr& b) {
  return compared(a, b, [](const Tensor& x, const Tensor& y) { return x.eq(y); });
}

Expr::Mask operator!=(const Expr& a, const Expr& b) {
  return compared(a, b, [](const Tensor& x, const Tensor& y) { return x.ne(y); });
}

Expr::Mask operator<(const Expr& a, const Expr& b) {
  return compared(a, b, [](const Tensor& x, const Tensor& y) { return x.lt(y); });
}

Expr::Mask operator>(const Expr& a, const Expr& b) { return b < a; }

Expr::Mask operator<=(const Expr& a, const Expr& b) {
  return compared(a, b, [](const Tensor& x, const Tensor& y) { return x.le(y); });
}

Expr::Mask operator>=(const Expr& a, const Expr& b) { return b <= a; }

Expr::Mask operator&&(const Expr::Mask& a, const Expr::Mask& b) {
  return {a.tensor.logical_and(b.tensor), a.compared};
}

Expr::Mask operator||(const Expr::Mask& a, const Expr::Mask& b) {
  return {a.tensor.logical_or(b.tensor), a.compared};
}

Expr detached(const Expr& x) { return x.is_number() ? x : Expr(x.tensor().detach()); }

Expr select(const Expr::Mask& condition, const Expr& a, const Expr& b) {
  const at::TensorOptions options = condition.tensor.options().dtype(condition.compared);
  return Expr(at::where(condition.tensor, lifted(a, options), lifted(b, options)));
}

Expr abs(const Expr& x) { return Expr(x.tensor().abs()); }
Expr exp(const Expr& x) { return Expr(x.tensor().exp()); }
Expr sqrt(const Expr& x) { return Expr(x.tensor().sqrt()); }
Expr reciprocal(const Expr& x) { return Expr(x.tensor().reciprocal()); }
Expr max(const Expr& a, const Expr& b) { return select(b > a, b, a); }

Expr pow(const Expr& a, const Expr& b) {
  return Expr(on_tensors(a, b, [](const Tensor& x, const Tensor& y) { return x.pow(y); }));
}

// Each branch gets a harmless argument where it is not taken, or its derivative there could be a
// NaN.
Expr accurate_log(const Expr& y, const Expr& excess) {
  const Expr::Mask near = abs(excess) < Expr(0.5);
  return Expr(
      select(near, excess, Expr(0)).tensor().log1p().add(select(near, Expr(1), y).tensor().log()));
}

}  // namespace lossops
