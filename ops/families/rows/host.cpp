#include "ops/families/rows/host.h"

namespace lossops {
namespace {

// Returns -1 if there is none.
int64_t longest_broadcast_dim(const Tensor& tensor, c10::IntArrayRef shape) {
  const auto dims = static_cast<int64_t>(shape.size());
  int64_t longest = -1;
  for (int64_t dim = 0; dim < dims; ++dim) {
    const int64_t own_dim = dim - (dims - tensor.dim());
    const int64_t own_size = own_dim < 0 ? 1 : tensor.size(own_dim);
    if (own_size != shape[dim] && (longest < 0 || shape[dim] >= shape[longest])) {
      longest = dim;
    }
  }
  return longest;
}

}  // namespace

void plan_row_stats(Plan& plan, const c10::SymInt& width, int count) {
  // This uses arithmetic, as a branch would tie an exported program to one side of the limit.
  const c10::SymInt is_wide = (width - kNarrowRow).max(0).min(1);
  plan.stats.push_back({{plan.losses.shape, plan.losses.type}});
  plan.stats.back().shape.push_back(is_wide * count);
}

LoopTensors row_tensors_of(const Invocation& invocation, TensorArgs inputs) {
  LoopTensors tensors = loop_tensors_of(invocation, inputs);
  if (tensors.stats.defined()) {
    tensors.stats = tensors.stats.contiguous();
  }
  return tensors;
}

bool is_broadcast(const Tensor& tensor, c10::IntArrayRef shape) {
  return longest_broadcast_dim(tensor, shape) >= 0;
}

void sum_into(const Invocation& invocation, const Tensor& grad,
              c10::IntArrayRef shape,  // NOLINT(misc-no-recursion)
              c10::function_ref<void(const Tensor& sums, int64_t dim)> sum_first) {
  const int64_t dim = longest_broadcast_dim(grad, shape);
  c10::DimVector left(shape);
  left[dim] = 1;
  if (!is_broadcast(grad, left)) {
    return sum_first(grad.expand(left).squeeze(dim), dim);
  }
  const Tensor sums = invocation.workspace.tensor(left, invocation.plan.losses.type);
  sum_first(sums.squeeze(dim), dim);
  sum_into(invocation, grad, sums);
}

void sum_into(const Invocation& invocation, const Tensor& grad,
              const Tensor& full) {  // NOLINT(misc-no-recursion)
  sum_into(invocation, grad, full.sizes(), [&](const Tensor& sums, int64_t dim) {
    KernelFlags flags;
    flags.loss = true;
    flags.in_double = full.scalar_type() == at::kDouble;
    run_rows(full.device(), flags, args_of({.inputs = {full}, .losses = sums}, full.sizes(), dim),
             PlainSum());
  });
}

}  // namespace lossops
