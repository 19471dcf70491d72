#include "ops/families/pointwise/host.h"

#include <ATen/ops/zeros.h>

#include <algorithm>

namespace lossops::pointwise {

void plan(const Call& call, Plan& plan, Arguments inputs, int predictions, bool unit_slopes) {
  plan.terms.shape = call.broadcast_shape(inputs);
  const auto is_whole = [&](int input) {
    return !call.has(input) || known_equal(call.tensor(input).sym_sizes(), plan.terms.shape);
  };
  plan.terms.like = is_whole(inputs[0]) ? inputs[0] : -1;
  plan.one_pass = std::ranges::all_of(inputs.slice(0, predictions), is_whole);
  if (unit_slopes && std::ranges::all_of(inputs, is_whole)) {
    plan.notes.push_back({plan.terms.shape, at::kChar, inputs[0]});
  }
}

void warn_of_stray_broadcast(const Call& call, Arguments inputs, int predictions) {
  const auto count = [](const Shape& shape) { return c10::multiply_integers(concrete(shape)); };
  const Shape terms = call.broadcast_shape(inputs);
  const auto spans_terms = [&](int input) {
    return call.has(input) && call.tensor(input).numel() == count(terms);
  };
  if (std::ranges::any_of(inputs, spans_terms)) {
    return;
  }
  for (int i = 1; i < std::ssize(inputs); ++i) {
    const Tensor& input = call.tensor(inputs[i]);
    const Shape before = call.broadcast_shape(inputs.slice(0, i));
    if (input.defined() && input.numel() == count(before) &&
        count(call.broadcast_shape(inputs.slice(0, i + 1))) > count(before) &&
        (i >= predictions || input.dim() != std::ssize(before))) {
      return warn(
          call, c10::str(call.name(inputs[i]), " has shape ", input.sizes(),
                         " and the inputs before it ", concrete(before), ", so they broadcast to ",
                         concrete(terms), " terms. For one term for each element, reshape ",
                         call.name(inputs[i]), " to ", concrete(before), ".",
                         i < predictions ? " For all pairs, pass [N, 1] and [1, M]." : ""));
    }
  }
}

Work work_of(const Pass& pass, Arguments inputs, c10::IntArrayRef shape, const Tensor& last) {
  Work work;
  Layout layout(work, shape);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool replaced = last.defined() && i + 1 == inputs.size();
    layout.bind(work.inputs[i], replaced ? last : pass.call.tensor(inputs[i]));
    const Tensor& grad = pass.grads.at(inputs[i]);
    if (grad.defined() && !is_broadcast(grad, shape)) {
      layout.bind(work.grads[i], grad);
    }
  }
  layout.bind(work.terms, terms_of(pass));
  layout.bind(work.upstream, upstream_terms_of(pass));
  if (!pass.notes.empty()) {
    layout.bind(work.notes, pass.notes.front());
  }
  layout.finish();
  return work;
}

Work slope_rows_of(const Pass& pass, Arguments inputs, const Tensor& sums, int64_t dim) {
  Work work;
  Layout layout(work, concrete(pass.plan.terms.shape), dim);
  for (size_t i = 0; i < inputs.size(); ++i) {
    layout.bind(work.inputs[i], pass.call.tensor(inputs[i]));
  }
  Operand& upstream = work.inputs[inputs.size()];
  upstream.fill = 1;
  layout.bind(upstream, upstream_terms_of(pass));
  layout.bind(work.terms, sums);
  layout.finish();
  return work;
}

Work only_input(const Work& work, int input) {
  Work only;
  only.rows = work.rows;
  only.width = work.width;
  only.dims = work.dims;
  std::ranges::copy(work.sizes, only.sizes);
  only.inputs[0] = work.inputs[input];
  return only;
}

Tensor blanks_for(const Pass& pass, const Work& work, int input) {
  constexpr int64_t kFitsInCache = 1 << 22;
  const Operand& counted = work.inputs[input];
  if (!pass.plan.device.is_cuda() || work.rows > 1 || work.width <= kFitsInCache ||
      counted.step != counted.bytes) {
    return {};
  }
  return at::zeros(ceil_div<int64_t>(work.width, Blanks::kPiece),
                   at::device(pass.plan.device).dtype(at::kByte));
}

}  // namespace lossops::pointwise
