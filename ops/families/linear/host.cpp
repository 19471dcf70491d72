#include "ops/families/linear/host.h"

#include <ATen/ops/linear.h>

#include "ops/families/linear/pipeline.h"

namespace lossops::linear {
namespace {

void check_tensors(const Call& call, const Options& options) {
  const Arguments& at = options.at;
  const Tensor& input = call.tensor(at.input);
  const Tensor& weight = call.tensor(at.linear_weight);
  // Autocast rounds the input alone, so that the weight's gradient is never rounded to half.
  const bool is_rounded = input.element_size() == 2 && weight.scalar_type() != at::kDouble;
  if (weight.scalar_type() != input.scalar_type() && !is_rounded) {
    call.fail_type(at.linear_weight,
                   c10::str("of the type of input, ", c10::getDtypeNames(input.scalar_type()).first,
                            input.element_size() == 2 ? ", or float32" : ""));
  }
  call.check_floating(at.linear_bias);
  call.check_labels(at.target);
  if (input.dim() == 0) {
    call.fail_shape(at.input, "shape [..., H]");
  }
  call.check_dims(at.linear_weight, 2);
  if (!call.has_shape(at.linear_weight, {weight.sym_size(0), input.sym_size(-1)})) {
    call.fail_shape(at.linear_weight, c10::str("shape [classes, ", input.sym_size(-1),
                                               "], as input has shape ", input.sym_sizes()));
  }
  call.check_shape(at.linear_bias, weight.sym_size(0));
  call.check_shape(at.target, input.sym_sizes().slice(0, input.dim() - 1));
  if (options.class_weight) {
    call.check_floating(*options.class_weight);
    call.check_shape(*options.class_weight, weight.sym_size(0));
  }
}

// See Note [Three products]. This uses arithmetic, as a branch on the sizes would tie an exported
// program to one side of it.
void plan_stats(const Call& call, Plan& plan, const Options& options) {
  const Arguments& at = options.at;
  const Tensor& weight = call.tensor(at.linear_weight);
  const c10::SymInt rows = call.tensor(at.target).sym_numel();
  const c10::SymInt classes = weight.sym_size(0);
  const c10::SymInt width = weight.sym_size(1);
  // With G kept, one product writes the weight's gradient, and its sums' room holds `width` more
  // rows. Smoothing still needs the sums. See Note [The memory bound].
  const c10::SymInt freed_rows = options.label_smoothing > 0 ? c10::SymInt(0) : width;
  const c10::SymInt most_kept =
      call.is_given(at.chunk_size)
          ? c10::SymInt(std::min<int64_t>(call.integer(at.chunk_size), INT32_MAX))
          : freed_rows + rows_within_bound(rows * width, kSpareBytesInBackward, classes);
  // These three are 0 or 1.
  const c10::SymInt sums_input = (rows - most_kept).max(0).min(1);
  const c10::SymInt sums_weight = plan.reduction == Reduction::none ? c10::SymInt(0) : sums_input;
  const c10::SymInt keeps_grads = 1 - sums_input;

  const at::ScalarType real = plan.losses.type;
  const auto flat = [](const c10::SymInt& size) { return Shape{size.max(kPlaceholderSize)}; };
  plan.stats = {
      Stat{{{rows}, real}},
      Stat{{flat(keeps_grads * rows * max_pitch(classes)), call.tensor(at.input).scalar_type()}},
      Stat{{flat(sums_input * rows * width), real}, set_of(at.input)},
      Stat{{flat(sums_weight * classes * weight_columns(width, call.has(at.linear_bias))), real},
           set_of(at.linear_weight)},
      Stat{{flat(sums_weight * classes * kBiasColumns), real}, set_of(at.linear_bias)}};
}

template <Backend kBackendTag, class Real>
void run_as(const Invocation& invocation, const Options& options) {
  Pipeline<kBackendTag, Real> pipeline(invocation, options);
  invocation.is_forward() ? pipeline.forward() : pipeline.backward();
}

}  // namespace

LogitTransform transform_of(const Call& call, const Options& options) {
  return softmax::transform_of(call, call.factor(options.at.logit_scale), options.at.softcap,
                               options.temperature);
}

Tensor class_weights_of(const Call& call, const Options& options) {
  return options.class_weight ? call.tensor(*options.class_weight) : Tensor();
}

Tensor ignored_rows(const Call& call, const Arguments& at) {
  return call.tensor(at.target).to(at::kLong).flatten().eq(call.integer(at.ignore_index));
}

void plan(const Call& call, Plan& plan, const Options& options) {
  const Arguments& at = options.at;
  transform_of(call, options);
  call.check_option(at.chunk_size, !call.is_given(at.chunk_size) || call.integer(at.chunk_size) > 0,
                    "greater than 0");
  check_tensors(call, options);
  plan.losses.shape = Shape(call.tensor(at.target).sym_sizes());
  plan.mean = Mean::weights;
  plan_stats(call, plan, options);
}

void run(const Invocation& invocation, const Options& options) {
  // The kernels count classes in 32 bits, and may step past the last by a block's tiles.
  constexpr int64_t kMaxClasses = 1 << 30;
  if (invocation.call.tensor(options.at.linear_weight).size(0) > kMaxClasses) {
    invocation.call.fail_shape(options.at.linear_weight, "at most 2^30 rows");
  }
  on_backend(invocation.plan.device, [&]<Backend kBackendTag>() {
    invocation.plan.losses.type == at::kDouble ? run_as<kBackendTag, double>(invocation, options)
                                               : run_as<kBackendTag, float>(invocation, options);
  });
}

softmax::StoredLogits stored_logits(const Call& call, const Plan& plan, const Options& options) {
  const Arguments& at = options.at;
  softmax::StoredLogits stored(call.tensor(at.target), call.integer(at.ignore_index));
  const Tensor& input = call.tensor(at.input);
  Tensor weight = promoted(call, plan, at.linear_weight);
  if (call.tensor(at.linear_weight).scalar_type() != input.scalar_type()) {
    // The value is rounded, and its gradient is not.
    weight = weight.add(weight.to(input.scalar_type()).sub(weight).detach());
  }
  const Tensor products =
      at::linear(stored.rows_of(promoted(call, plan, at.input)), weight,
                 call.has(at.linear_bias) ? promoted(call, plan, at.linear_bias) : Tensor());
  stored.logits = transform_of(call, options)(Expr(products)).tensor();
  return stored;
}

// `python -m lossops` asks this operator which path is in use.
TORCH_LIBRARY_FRAGMENT(lossops, library) {
  library.def("_has_tuned_linear_path() -> bool", has_tuned_path);
}

}  // namespace lossops::linear
