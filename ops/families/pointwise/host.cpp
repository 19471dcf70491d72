#include "ops/families/pointwise/host.h"

#include <ATen/ops/zeros.h>

#include <algorithm>

namespace lossops::pointwise {

void plan(const Call& call, Plan& plan, TensorArgs inputs, int predictions, bool unit_derivatives) {
  plan.losses.shape = call.broadcast_shape(inputs);
  const auto is_whole = [&](TensorArg input) {
    return !call.has(input) || known_equal(call.tensor(input).sym_sizes(), plan.losses.shape);
  };
  plan.losses.like = is_whole(inputs[0]) ? std::optional(inputs[0]) : std::nullopt;
  plan.one_pass = std::ranges::all_of(inputs.slice(0, predictions), is_whole);
  if (unit_derivatives && std::ranges::all_of(inputs, is_whole)) {
    plan.stats.push_back({plan.losses.shape, at::kChar, inputs[0]});
  }
}

void warn_of_stray_broadcast(const Call& call, TensorArgs inputs, int predictions) {
  const auto count = [](const Shape& shape) { return c10::multiply_integers(concrete(shape)); };
  const Shape losses = call.broadcast_shape(inputs);
  const auto spans_terms = [&](TensorArg input) {
    return call.has(input) && call.tensor(input).numel() == count(losses);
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
                         concrete(losses), " terms. For one term for each element, reshape ",
                         call.name(inputs[i]), " to ", concrete(before), ".",
                         i < predictions ? " For all pairs, pass [N, 1] and [1, M]." : ""));
    }
  }
}

KernelArgs args_of(const Invocation& invocation, TensorArgs inputs, c10::IntArrayRef shape,
                   const Tensor& last) {
  KernelArgs args;
  Layout layout(args, shape);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool replaced = last.defined() && i + 1 == inputs.size();
    layout.bind(args.inputs[i], replaced ? last : invocation.call.tensor(inputs[i]));
    const Tensor& grad = invocation.grads.at(inputs[i]);
    if (grad.defined() && !is_broadcast(grad, shape)) {
      layout.bind(args.grads[i], grad);
    }
  }
  layout.bind(args.losses, losses_of(invocation));
  layout.bind(args.grad_output, grad_losses_of(invocation));
  if (!invocation.stats.empty()) {
    layout.bind(args.stats, invocation.stats.front());
  }
  layout.finish();
  return args;
}

KernelArgs derivative_rows_of(const Invocation& invocation, TensorArgs inputs, const Tensor& sums,
                              int64_t dim) {
  KernelArgs args;
  Layout layout(args, concrete(invocation.plan.losses.shape), dim);
  for (size_t i = 0; i < inputs.size(); ++i) {
    layout.bind(args.inputs[i], invocation.call.tensor(inputs[i]));
  }
  Operand& grad_output = args.inputs[inputs.size()];
  grad_output.fill = 1;
  layout.bind(grad_output, grad_losses_of(invocation));
  layout.bind(args.losses, sums);
  layout.finish();
  return args;
}

KernelArgs only_input(const KernelArgs& args, int input) {
  KernelArgs only;
  only.rows = args.rows;
  only.cols = args.cols;
  only.dims = args.dims;
  std::ranges::copy(args.sizes, only.sizes);
  only.inputs[0] = args.inputs[input];
  return only;
}

Tensor zero_chunks_for(const Invocation& invocation, const KernelArgs& args, int input) {
  constexpr int64_t kFitsInCache = 1 << 22;
  const Operand& counted = args.inputs[input];
  if (!invocation.plan.device.is_cuda() || args.rows > 1 || args.cols <= kFitsInCache ||
      counted.col_stride != counted.bytes) {
    return {};
  }
  return at::zeros(ceil_div<int64_t>(args.cols, ZeroChunks::kChunk),
                   at::device(invocation.plan.device).dtype(at::kByte));
}

}  // namespace lossops::pointwise
