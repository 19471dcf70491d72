#include "ops/families/pointwise/host.h"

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
    plan.stats.push_back({{plan.losses.shape, at::kChar, inputs[0]}});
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

void check_binary_targets(const Call& call, TensorArgs inputs) {
  const c10::SymIntArrayRef shape = call.tensor(inputs[0]).sym_sizes();
  call.check_mask(inputs[1]);
  call.check_shape(inputs[1], shape);
  for (const TensorArg factor : inputs.slice(2)) {
    call.check_mask(factor);
    call.check_broadcasts_to(factor, shape);
  }
}

void warn_of_binary_targets(const Call& call, TensorArgs inputs) {
  warn_of_byte_mask(call, inputs[2]);
  const Tensor& target = call.tensor(inputs[1]);
  const Tensor& weight = call.tensor(inputs[2]);
  const ValueRange range(weight.defined() ? target.to(at::kFloat).masked_fill(weight.eq(0), 0)
                                          : target);
  if (range.leaves_unit_interval()) {
    warn(call, c10::str("target has ", range.describe(),
                        ", and the loss means nothing outside [0, 1]. If a value such as "
                        "-1 or 255 marks cells to ignore, pass weight=target != that value. If it "
                        "marks the objects, pass target > 0."));
  }
}

}  // namespace lossops::pointwise
