#include "ops/families/rows/host.h"

#include <ATen/ops/empty.h>

namespace lossops {
namespace {

// -1 if there is none.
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

void plan_row_notes(Plan& plan, const c10::SymInt& width, int count) {
  // Arithmetic in place of a branch, which would tie an exported program to one side of the limit.
  const c10::SymInt is_wide = (width - kNarrowRow).max(0).min(1);
  plan.notes.push_back({plan.terms.shape, plan.terms.type});
  plan.notes.back().shape.push_back(is_wide * count);
}

Tensor finish_rows(Layout& layout, Work& work, const Pass& pass) {
  Tensor notes = pass.notes.empty() ? Tensor() : pass.notes.front().contiguous();
  layout.bind_by_row(work.terms, terms_of(pass));
  layout.bind_by_row(work.upstream, upstream_terms_of(pass));
  layout.bind_notes(work.notes, notes);
  layout.finish();
  return notes;
}

bool is_broadcast(const Tensor& tensor, c10::IntArrayRef shape) {
  return longest_broadcast_dim(tensor, shape) >= 0;
}

void sum_into(const Pass& pass, const Tensor& grad,
              c10::IntArrayRef shape,  // NOLINT(misc-no-recursion)
              c10::function_ref<void(const Tensor& sums, int64_t dim)> sum_first) {
  const int64_t dim = longest_broadcast_dim(grad, shape);
  c10::DimVector left(shape);
  left[dim] = 1;
  if (!is_broadcast(grad, left)) {
    return sum_first(grad, dim);
  }
  const Tensor sums = at::empty(left, grad.options().dtype(pass.plan.terms.type));
  sum_first(sums, dim);
  sum_into(pass, grad, sums);
}

void sum_into(const Pass& pass, const Tensor& grad,
              const Tensor& full) {  // NOLINT(misc-no-recursion)
  sum_into(pass, grad, full.sizes(), [&](const Tensor& sums, int64_t dim) {
    Work work;
    Layout layout(work, full.sizes(), dim);
    layout.bind(work.inputs[0], full);
    layout.bind(work.terms, sums);
    layout.finish();
    Job job;
    job.loss = true;
    job.in_double = full.scalar_type() == at::kDouble;
    run_rows(pass, job, work, RowSum());
  });
}

}  // namespace lossops
