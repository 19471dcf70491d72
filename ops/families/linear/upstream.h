// Where in backward the upstream gradients are applied.
//
// Note [Float16's range]
// Float16 has too little range for G as it comes, or for x times an upstream gradient. So G is
// stored in a unit that puts its largest possible element near 2^8, upstream gradients that differ
// between rows are divided by their largest, and both factors are applied to the float32 sums.
#pragma once

#include <ATen/ops/full.h>

#include "ops/dispatch/launch.h"
#include "ops/families/linear/host.h"

namespace lossops::linear {

inline bool is_float16(const Call& call, const Options& options) {
  return call.tensor(options.at.input).scalar_type() == at::kHalf;
}

// Returns the unit of G as a tensor of one element, or an undefined one if the unit is 1.
inline Tensor grad_unit_of(const Invocation& invocation, const Options& options) {
  constexpr double kLargestStored = 256;
  constexpr double kLargeLogsumexp = 32;  // Float16 has room for 256 times as much.
  const Call& call = invocation.call;
  if (!is_float16(call, options) || invocation.wanted == 0) {
    return {};
  }
  const double gain = transform_of(call, options).gain<double>() / kLargestStored;
  const Tensor unit = at::full({}, gain * (1 + std::abs(options.epsilon)),
                               call.tensor(options.at.input).options().dtype(at::kFloat));
  if (const Tensor weights = class_weights_of(call, options);
      weights.defined() && weights.numel() > 0) {
    unit.mul_(weights.abs().amax());
  }
  return unit.add_(gain * 2 * options.z_loss * kLargeLogsumexp).clamp_min_(smallest_normal().f32);
}

// A factor of each row of a matrix. By default it is 1.
struct Factor {
  KernelFlags flags{};  // Their gradient scale is the factor, unless `rows` is defined.
  Tensor rows{};
  Tensor unit{};  // If this is defined, it multiplies either.
};

class Upstream {
 public:
  // If the entropy or the logsumexp has a gradient, G must be made anew from all three of a row.
  // They are then here, as [rows, 3].
  Tensor for_kernels;
  Factor of_input_grad;   // This multiplies G W.
  Factor of_input;        // This multiplies x before G^T x, as it differs between rows.
  Factor of_weight_grad;  // This multiplies G^T x.

  Upstream(const Invocation& invocation, const Options& options, const Tensor& grad_unit)
      : invocation_(invocation), options_(options) {
    const Tensor& by_row = grad_losses_of(invocation);
    if (std::ranges::any_of(invocation.grad_outputs.slice(1), &Tensor::defined)) {
      for_kernels = stacked();
      of_input_grad = of_weight_grad = bring_into_range(for_kernels);
    } else if (by_row.defined()) {
      of_input_grad.rows = by_row.contiguous().view(-1);
      of_input.rows = of_input_grad.rows;
      of_weight_grad = bring_into_range(of_input.rows);
    } else {
      of_input_grad.flags = of_weight_grad.flags = flags_of(invocation);
    }
    of_input_grad.unit = of_weight_grad.unit = grad_unit;
  }

  // Moves the factor of G^T x onto x, for a product that writes the gradient itself.
  void apply_all_to_input() {
    if (!of_input.rows.defined()) {
      std::swap(of_input, of_weight_grad);
    }
  }

 private:
  [[nodiscard]] Tensor stacked() const {
    const Tensor& target = invocation_.call.tensor(options_.at.target);
    const Tensor all = target.new_zeros({target.numel(), 3}, invocation_.plan.losses.type);
    for (int i = 0; i < softmax::kIsTop1; ++i) {
      if (const Tensor& grad = invocation_.grad_outputs[i]; grad.defined()) {
        all.select(1, i).copy_(grad.flatten());
      }
    }
    return all;
  }

  // For float16, this divides the rows' upstream gradients by their largest, and returns the factor
  // that undoes it. See Note [Float16's range].
  [[nodiscard]] Factor bring_into_range(Tensor& grads) const {
    Factor divisor;
    if (is_float16(invocation_.call, options_) && grads.numel() > 0) {
      const Tensor ignored = ignored_rows(invocation_.call, options_.at);
      grads = grads.view({ignored.numel(), -1}).masked_fill(ignored.unsqueeze(1), 0);
      const Tensor largest =
          grads.abs().nan_to_num(0, 0, 0).amax().clamp_min(smallest_normal().f32);
      grads.div_(largest);
      divisor.flags.grad_output = scalar_ref_of(invocation_.workspace.keep(largest));
    }
    return divisor;
  }

  const Invocation& invocation_;
  const Options& options_;
};

}  // namespace lossops::linear
