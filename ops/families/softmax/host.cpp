#include "ops/families/softmax/host.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>

namespace lossops::softmax {
namespace {

int64_t class_dim(const Tensor& input) { return input.dim() == 1 ? 0 : 1; }

// Shapes a vector to broadcast against one dimension of the input.
Tensor along(const Tensor& vector, const Tensor& input, int64_t dim) {
  Shape shape(input.dim(), c10::SymInt(1));
  shape[dim] = vector.sym_size(0);
  return vector.view_symint(shape);
}

Tensor along_classes(const Tensor& vector, const Tensor& input) {
  return along(vector, input, class_dim(input));
}

Tensor class_indices(const Tensor& input, int64_t dim) {
  return along(at::arange(input.sym_size(dim), input.options().dtype(at::kLong)), input, dim);
}

// The target's shape does not fit its type. That is seldom the real cause, so this looks for one.
[[noreturn]] void fail_target(const Call& call, const Arguments& at, const Shape& rows) {
  const c10::SymIntArrayRef logits = call.tensor(at.input).sym_sizes();
  const c10::SymIntArrayRef target = call.tensor(at.target).sym_sizes();
  const bool floating = call.tensor(at.target).is_floating_point();
  if (floating && known_equal(target, rows)) {
    call.fail_type(at.target, "of an integer type, as it has the shape of labels",
                   "Pass target.long()");
  }
  if (!floating && known_equal(target, logits)) {
    call.fail_type(at.target, "floating, as it has the shape of probabilities",
                   c10::str("For one-hot labels pass target.argmax(",
                            class_dim(call.tensor(at.input)), "), or target.float()"));
  }
  const char* advice = "";
  if (logits.size() > 2 && known_equal(target, logits.slice(0, logits.size() - 1))) {
    advice =
        "The classes are in dimension 1 of input, not in the last: for logits [B, T, V] pass "
        "input.flatten(0, 1) and target.flatten()";
  } else if (target.size() == logits.size() && target.size() > 1 && known_equal(target[1], 1)) {
    advice = "Labels have no dimension for the classes: pass target.squeeze(1)";
  }
  call.fail_shape(at.target, c10::str("shape ", floating ? logits : c10::SymIntArrayRef(rows)),
                  advice);
}

}  // namespace

void plan(const Call& call, Plan& plan, const Arguments& at) {
  static_cast<void>(call.share(at.label_smoothing));
  call.check_floating(at.weight);
  const Tensor& input = call.tensor(at.input);
  const Tensor& target = call.tensor(at.target);
  if (input.dim() == 0) {
    call.fail_shape(at.input, "shape [C], [N, C] or [N, C, d1, ...]");
  }
  const c10::SymInt classes = input.sym_size(class_dim(input));
  call.check_shape(at.weight, classes);
  plan.losses.shape.assign(input.sym_sizes().begin(), input.sym_sizes().end());
  plan.losses.shape.erase(plan.losses.shape.begin() + class_dim(input));

  // PyTorch also takes a label of shape [1] for a single row.
  const bool floating = target.is_floating_point();
  const bool boxed =
      !floating && input.dim() == 1 && known_equal(target.sym_sizes(), c10::SymInt(1));
  if (!boxed && !call.has_shape(at.target, floating ? input.sym_sizes()
                                                    : c10::SymIntArrayRef(plan.losses.shape))) {
    fail_target(call, at, plan.losses.shape);
  }
  if (floating) {
    call.check_floating(at.target);
    call.check_option(at.ignore_index, call.integer(at.ignore_index) < 0,
                      "negative when target holds probabilities");
  } else {
    call.check_labels(at.target);
    plan.mean = Mean::weights;
  }
  plan_row_stats(plan, classes, kSoftmaxStats);
  plan.stats.back().serves = set_of(at.input);
}

void warn_of_values(const Call& call, const Arguments& at) {
  if (!call.tensor(at.target).is_floating_point()) {
    return;
  }
  // A value above 1 may be a count, as in a multinomial likelihood.
  if (const ValueRange range(call.tensor(at.target));
      range.min < 0 && range.leaves_unit_interval()) {
    warn(call, c10::str("target has ", range.describe(),
                        ", but a floating target holds probabilities. If these are a "
                        "teacher's logits, pass their softmax. A row of zeros adds nothing, but "
                        "still counts in the mean."));
  }
}

Shape rows_of_logits(const Call& call, TensorArg logits) {
  const c10::SymIntArrayRef shape = call.tensor(logits).sym_sizes();
  if (shape.empty()) {
    call.fail_shape(logits, "shape [..., V]");
  }
  return Shape(shape.slice(0, shape.size() - 1));
}

Rows rows_of(const Invocation& invocation, const Arguments& at) {
  const Call& call = invocation.call;
  Rows rows{row_tensors_of(invocation, at.input), call.integer(at.ignore_index),
            call.number(at.label_smoothing)};
  rows.tensors.target = call.tensor(at.target);
  rows.tensors.class_weight = call.tensor(at.weight);
  return rows;
}

Launch prepare(Rows rows, KernelFlags& flags) {
  auto& [tensors, ignore_index, smoothing] = rows;
  const Tensor& logits = tensors.inputs[0];
  int inputs = tensors.target.is_floating_point() || smoothing > 0 ? 2 : 1;
  if (inputs == 2 && tensors.class_weight.defined()) {
    tensors.inputs[inputs++] = along_classes(tensors.class_weight, logits);
  }
  if (tensors.target.is_floating_point()) {
    std::swap(tensors.inputs[1], tensors.target);
  }
  KernelArgs args = args_of(tensors, logits.sizes(), class_dim(logits));
  args.ignore_index = ignore_index;
  find_divisor_first(flags, [&](const KernelFlags& weighing) {
    on_backend(logits.device(),
               [&]<Backend kBackendTag>() { LabelKernels<kBackendTag>::weigh(weighing, args); });
  });
  const auto classes = static_cast<double>(std::max<int64_t>(1, args.cols));
  return {args, inputs, 1 - smoothing, smoothing / classes};
}

Tensor log_softmax(const Tensor& logits, int64_t dim) {
  if (known_equal(logits.sym_size(dim), 0)) {
    return logits;
  }
  const Tensor top = logits.argmax(dim, /*keepdim=*/true);
  const Tensor row_max = logits.gather(dim, top);
  // An infinite or NaN maximum has no top class, and makes the row NaN.
  const Tensor is_top = class_indices(logits, dim).eq(top).logical_and(row_max.isfinite());
  const Tensor shifted = logits.sub(row_max).masked_fill(is_top, 0);
  return shifted.sub(shifted.exp().masked_fill(is_top, 0).sum(dim, /*keepdim=*/true).log1p());
}

CompositeSums composite_sums(const Call& call, const Plan& plan, const Arguments& at) {
  const Tensor input = promoted(call, plan, at.input);
  const int64_t dim = class_dim(input);
  const c10::SymInt classes = input.sym_size(dim);
  const Tensor weights = call.has(at.weight) ? promoted(call, plan, at.weight)
                                             : at::ones_symint(classes, input.options());
  const double smoothing = call.number(at.label_smoothing);
  const auto target_weight_of = [&](const Tensor& probabilities) {
    const Tensor uniform_share = weights.mul(smoothing).div(classes);
    return probabilities.mul(along_classes(weights.mul(1 - smoothing), input))
        .add(along_classes(uniform_share, input));
  };

  Tensor logits = input;
  Tensor target_weight;
  Tensor row_weights;
  if (call.tensor(at.target).is_floating_point()) {
    target_weight = target_weight_of(promoted(call, plan, at.target));
  } else {
    const Tensor labels =
        call.tensor(at.target).to(at::kLong).reshape_symint(plan.losses.shape).unsqueeze(dim);
    const Tensor ignored = labels.eq(call.integer(at.ignore_index));
    // This is also what rejects a label out of range.
    row_weights = weights.index_select(0, labels.masked_fill(ignored, 0).flatten())
                      .masked_fill(ignored.flatten(), 0);
    target_weight = target_weight_of(class_indices(input, dim).eq(labels).to(plan.losses.type))
                        .masked_fill(ignored, 0);
    logits = logits.masked_fill(ignored, 0);
  }

  // A class with no target weight adds nothing even if its logit is -inf, nor does a row of them.
  const Tensor unweighted = target_weight.eq(0);
  logits =
      logits.masked_fill(unweighted.logical_and(logits.isneginf()).all(dim, /*keepdim=*/true), 0);
  const Tensor log_p = log_softmax(logits, dim);
  const Tensor finite_log_p = log_p.masked_fill(unweighted.logical_and(log_p.isneginf()), 0);
  return {Expr(target_weight.mul(finite_log_p).sum(dim).neg()),
          Expr(target_weight.mul(log_p.expm1()).sum(dim).neg()), row_weights};
}

}  // namespace lossops::softmax
