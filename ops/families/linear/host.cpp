#include "ops/families/linear/host.h"

#include <ATen/ops/linear.h>

#include "ops/families/linear/pipeline.h"

namespace lossops::linear {
namespace {

template <Backend kBackendTag, class Real>
void run_as(const Invocation& invocation, const Options& options) {
  Pipeline<kBackendTag, Real> pipeline(invocation, options);
  invocation.is_forward() ? pipeline.forward() : pipeline.backward();
}

}  // namespace

std::optional<int64_t> chunk_size_of(const Call& call, IntArg chunk_size) {
  if (!call.is_given(chunk_size)) {
    return std::nullopt;
  }
  call.check_option(chunk_size, call.integer(chunk_size) > 0, "greater than 0");
  return call.integer(chunk_size);
}

void check_weight(const Call& call, const Options& options, const char* rows) {
  const Tensor& input = call.tensor(options.input);
  const Tensor& weight = call.tensor(options.weight);
  const std::string& name = call.name(options.input);
  // Autocast rounds the input alone, so that the weight's gradient is never rounded to half.
  const bool is_rounded = input.element_size() == 2 && weight.scalar_type() != at::kDouble;
  if (weight.scalar_type() != input.scalar_type() && !is_rounded) {
    call.fail_type(options.weight, c10::str("of the type of ", name, ", ",
                                            c10::getDtypeNames(input.scalar_type()).first,
                                            input.element_size() == 2 ? ", or float32" : ""));
  }
  call.check_dims(options.weight, 2);
  if (!call.has_shape(options.weight, {weight.sym_size(0), input.sym_size(-1)})) {
    call.fail_shape(options.weight, c10::str("shape [", rows, ", ", input.sym_size(-1), "], as ",
                                             name, " has shape ", input.sym_sizes()));
  }
}

// See Note [Three products]. This uses arithmetic, as a branch on the sizes would tie an exported
// program to one side of it.
void plan_stats(const Call& call, Plan& plan, const Options& options) {
  const Tensor& weight = call.tensor(options.weight);
  const c10::SymInt rows = c10::multiply_integers(plan.losses.shape);
  const c10::SymInt classes = weight.sym_size(0);
  const c10::SymInt width = weight.sym_size(1);
  const c10::SymInt most_kept = options.chunk_size
                                    ? c10::SymInt(std::min<int64_t>(*options.chunk_size, INT32_MAX))
                                    : most_rows_kept(call, options);
  // These three are 0 or 1.
  const c10::SymInt sums_input = (rows - most_kept).max(0).min(1);
  const c10::SymInt sums_weight = plan.reduction == Reduction::none ? c10::SymInt(0) : sums_input;
  const c10::SymInt keeps_grads = 1 - sums_input;

  // A row of the symmetric loss's G depends on all rows' upstream gradients, so forward can make it
  // only for a reduced loss.
  const bool has_grads = !options.is_symmetric || plan.reduction != Reduction::none;
  const auto serves = [&](std::optional<TensorArg> argument) {
    return argument && has_grads ? set_of(*argument) : 0;
  };
  const ArgumentSet operands =
      serves(options.input) | serves(options.weight) | serves(options.bias);
  const at::ScalarType real = plan.losses.type;
  const auto flat = [](const c10::SymInt& size) { return Shape{size.max(kPlaceholderSize)}; };
  plan.stats = {
      Stat{{{rows}, real}, options.is_symmetric ? 0 : operands},
      Stat{
          {flat(keeps_grads * rows * max_pitch(classes)), call.tensor(options.input).scalar_type()},
          operands},
      Stat{{flat(sums_input * rows * width), real}, serves(options.input)},
      Stat{{flat(sums_weight * classes * weight_columns(width, options.bias.has_value())), real},
           serves(options.weight)},
      Stat{{flat(sums_weight * classes * kBiasColumns), real}, serves(options.bias)}};
  if (options.scale || options.is_symmetric) {
    plan.stats.resize(kPairSums + 1);
    plan.stats[kScaleGrads] = {{{rows}, real}, serves(options.scale)};
    plan.stats[kPairSums] = {{{rows * kPairSumsSize}, real},
                             options.is_symmetric ? kEveryArgument : 0};
  }
  if (options.label_smoothing > 0 && call.tensor(options.input).scalar_type() == at::kBFloat16) {
    const Stat unused{{{0}, real}, /*serves=*/0};
    plan.stats.resize(kInputShift + 1, unused);
    plan.stats[kInputShift] = {{{width}, real}, serves(options.input)};
  }
}

void run(const Invocation& invocation, const Options& options) {
  // The kernels count classes in 32 bits, and may step past the last by a block's tiles.
  constexpr int64_t kMaxClasses = 1 << 30;
  if (invocation.call.tensor(options.weight).size(0) > kMaxClasses) {
    invocation.call.fail_shape(options.weight, "at most 2^30 rows");
  }
  on_backend(invocation.plan.device, [&]<Backend kBackendTag>() {
    invocation.plan.losses.type == at::kDouble ? run_as<kBackendTag, double>(invocation, options)
                                               : run_as<kBackendTag, float>(invocation, options);
  });
}

Tensor rounded_as_input(const Call& call, const Options& options, const Tensor& values) {
  const at::ScalarType type = call.tensor(options.input).scalar_type();
  return type == values.scalar_type() ? values : values.add(values.to(type).sub(values).detach());
}

Options HeadArguments::options_of(const Call& call, double temperature) const {
  return {.input = input,
          .weight = linear_weight,
          .transform = softmax::transform_of(call, call.factor(logit_scale), softcap, temperature),
          .chunk_size = chunk_size_of(call, chunk_size),
          .bias = if_given(call, linear_bias),
          .target = call.tensor(target),
          .ignore_index = call.integer(ignore_index)};
}

void HeadArguments::plan(const Call& call, Plan& plan, const Options& options) const {
  const c10::SymIntArrayRef input_shape = call.tensor(input).sym_sizes();
  if (input_shape.empty()) {
    call.fail_shape(input, "shape [..., H]");
  }
  check_weight(call, options, "classes");
  call.check_floating(linear_bias);
  call.check_shape(linear_bias, call.tensor(linear_weight).sym_size(0));
  call.check_labels(target);
  call.check_shape(target, input_shape.slice(0, input_shape.size() - 1));
  plan.losses.shape = Shape(call.tensor(target).sym_sizes());
  plan.mean = Mean::weights;
  plan_stats(call, plan, options);
}

softmax::StoredLogits stored_logits(const Call& call, const Plan& plan, const Options& options) {
  softmax::StoredLogits stored(options.target, options.ignore_index);
  Tensor weight = promoted(call, plan, options.weight);
  if (call.tensor(options.weight).scalar_type() != call.tensor(options.input).scalar_type()) {
    weight = rounded_as_input(call, options, weight);
  }
  const Tensor products = at::linear(stored.rows_of(promoted(call, plan, options.input)), weight,
                                     options.bias ? promoted(call, plan, *options.bias) : Tensor());
  stored.logits = options.transform(Expr(products)).tensor();
  return stored;
}

// `python -m lossops` asks this operator which path is in use.
TORCH_LIBRARY_FRAGMENT(lossops, library) {
  library.def("_has_tuned_linear_path() -> bool", has_tuned_path);
}

}  // namespace lossops::linear
