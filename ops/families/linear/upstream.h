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
  return call.tensor(options.input).scalar_type() == at::kHalf;
}

// Returns a bool for each row of a head, with the leading dimensions flattened.
inline Tensor ignored_rows(const Options& options) {
  return options.target.to(at::kLong).flatten().eq(options.ignore_index);
}

// Returns the unit of G as a tensor of one element, or an undefined one if the unit is 1.
inline Tensor grad_unit_of(const Invocation& invocation, const Options& options) {
  constexpr double kLargestStored = 256;
  constexpr double kLargeLogsumexp = 32;  // Float16 has room for 256 times as much.
  const Call& call = invocation.call;
  if (!is_float16(call, options) || invocation.wanted == 0) {
    return {};
  }
  const double gain = options.transform.gain<double>() / kLargestStored;
  const Tensor unit = at::full({}, gain * (1 + std::abs(options.epsilon)),
                               call.tensor(options.input).options().dtype(at::kFloat));
  if (const Tensor& weights = options.class_weight; weights.defined() && weights.numel() > 0) {
    unit.mul_(weights.abs().amax());
  }
  return unit.add_(gain * 2 * options.z_loss * kLargeLogsumexp).clamp_min_(smallest_normal().f32);
}

// A factor of each row of a matrix. By default it is 1.
struct Factor {
  KernelFlags flags{};  // Their gradient scale is the factor, unless `rows` is defined.
  Tensor rows{};
  Tensor unit{};  // If this is defined, it multiplies either.

  [[nodiscard]] bool is_one() const {
    return !rows.defined() && !unit.defined() && flags.grad_output.data == nullptr;
  }
};

class Upstream {
 public:
  // If the entropy or the logsumexp has a gradient, G must be made anew from all three of a row.
  // They are then here, as [rows, 3]. So are the rows' gradients of a symmetric loss.
  Tensor for_kernels;
  Factor of_input_grad;   // This multiplies G W.
  Factor of_input;        // This multiplies x before G^T x, as it differs between rows.
  Factor of_weight_grad;  // This multiplies G^T x.
  Factor of_scale_grad;   // This multiplies Batch::scale_grads.

  // `grad_unit` and a learned `scale` have one element each, or are undefined.
  Upstream(const Invocation& invocation, const Options& options, const Tensor& grad_unit,
           const Tensor& scale)
      : invocation_(invocation), options_(options) {
    const Tensor& by_row = grad_losses_of(invocation);
    if (std::ranges::any_of(invocation.grad_outputs.slice(1), &Tensor::defined) ||
        (options.is_symmetric && by_row.defined())) {
      for_kernels = stacked();
      of_input_grad = of_weight_grad = bring_into_range(for_kernels);
    } else if (by_row.defined()) {
      of_input_grad.rows = by_row.contiguous().view(-1);
      of_input.rows = of_input_grad.rows;
      of_weight_grad = bring_into_range(of_input.rows);
    } else {
      of_input_grad.flags = of_weight_grad.flags = flags_of(invocation);
    }
    of_scale_grad = of_input_grad;
    of_scale_grad.unit = grad_unit;
    of_input_grad.unit = of_weight_grad.unit = !scale.defined()      ? grad_unit
                                               : grad_unit.defined() ? grad_unit.mul(scale)
                                                                     : scale;
  }

  // Moves the factor of G^T x onto x, for a product that writes the gradient itself.
  void apply_all_to_input() {
    of_input.flags = std::exchange(of_weight_grad.flags, {});
    of_input.unit = std::exchange(of_weight_grad.unit, {});
  }

 private:
  [[nodiscard]] Tensor stacked() const {
    const Buffer& losses = invocation_.plan.losses;
    const Tensor all = invocation_.workspace
                           .tensor({c10::multiply_integers(concrete(losses.shape)), 3}, losses.type)
                           .zero_();
    for (int i = 0; i < std::min<int64_t>(std::ssize(invocation_.grad_outputs), 3); ++i) {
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
      if (options_.target.defined()) {
        grads = grads.view({grads.size(0), -1}).masked_fill(ignored_rows(options_).unsqueeze(1), 0);
      }
      const Tensor largest =
          grads.abs().nan_to_num(0, 0, 0).amax().clamp_min(smallest_normal().f32);
      grads = grads.div(largest);
      divisor.flags.grad_output = scalar_ref_of(invocation_.workspace.keep(largest));
    }
    return divisor;
  }

  const Invocation& invocation_;
  const Options& options_;
};

}  // namespace lossops::linear
