// The order of the products in forward and backward. See Note [Three products].
#pragma once

#include "ops/dispatch/composite.h"
#include "ops/families/linear/passes.h"
#include "ops/families/linear/upstream.h"
#include "ops/families/rows/total.h"

namespace lossops::linear {

template <Backend kBackendTag, class Real>
class Pipeline {
 public:
  Pipeline(const Invocation& invocation, const Options& options)
      : invocation_(invocation),
        options_(options),
        rows_(c10::multiply_integers(concrete(invocation.plan.losses.shape))),
        classes_(invocation.call.tensor(options.weight).size(0)),
        width_(invocation.call.tensor(options.weight).size(1)),
        weight_columns_(weight_columns(width_, options.bias.has_value())),
        input_(invocation.call.tensor(options.input).reshape({rows_, width_})),
        scale_(options.scale ? promoted(invocation.call, invocation.plan, *options.scale)
                             : Tensor()),
        grad_unit_(grad_unit_of(invocation, options)),
        smoothing_(smoothing_constant(invocation.call, options)),
        head_(invocation.call.tensor(options.weight), input_),
        chunks_(invocation, options, head_, input_) {}

  void forward() {
    const c10::ArrayRef<Tensor> outputs = invocation_.outputs;
    const KernelFlags flags = flags_of(invocation_);
    normalize_operands();
    Passes<kBackendTag, Real> passes(invocation_, options_, head_, input_, chunks_);
    Batch<Real> batch = passes.batch(scale_);
    if (flags.reduces) {
      batch.weighted_losses = invocation_.workspace.array<Array<double, 2>>(rows_);
    } else {
      batch.losses = outputs[0].mutable_data_ptr<Real>();
    }
    if (batch.gives_log_probs) {
      batch.entropy = outputs[softmax::kEntropy].mutable_data_ptr<Real>();
      batch.logsumexp = outputs[softmax::kLogsumexp].mutable_data_ptr<Real>();
      batch.is_top1 = outputs[softmax::kIsTop1].mutable_data_ptr<bool>();
    }
    if (softmax::is_for_a_shard(invocation_.call)) {
      batch.max = outputs[softmax::kMax].mutable_data_ptr<Real>();
    }
    run_passes(passes, batch, stats(), Factor());
    if (const Tensor& shift = invocation_.stats[kInputShift]; shift.defined()) {
      // The plan cannot branch on the number of classes, so it may hold a shift that is not used.
      smoothing_ == 0 ? shift.zero_() : shift.copy_(input_shift());
    }
    if (flags.reduces) {
      TotalKernels<kBackendTag>::run(flags, batch.weighted_losses, rows_);
    }
  }

  void backward() {
    Upstream upstream(invocation_, options_, grad_unit_, scale_);
    const Stats saved = upstream.for_kernels.defined() ? Stats{.pairs = stats().pairs} : stats();

    // First come the sums that forward has not saved.
    const Tensor weight_grad = grad_of(options_.weight);
    const bool in_place =
        !saved.weight.defined() && can_sum_into(weight_grad, saved.grads.defined());
    if (in_place) {
      upstream.apply_all_to_input();
    }
    Stats fresh{.input = sums_for(options_.input, saved.input, rows_, width_),
                .weight = in_place
                              ? weight_grad
                              : sums_for(options_.weight, saved.weight, classes_, weight_columns_),
                .bias = sums_for(options_.bias, saved.bias, classes_, kBiasColumns),
                .scale = sums_for(options_.scale, saved.scale, rows_, 1),
                .pairs = saved.pairs};
    if (saved.grads.defined()) {
      normalize_operands();
      fresh.row_scales = saved.row_scales;
      add_products(fresh, 0, saved.grads, upstream.of_input);
    } else if (fresh.has_sums() || fresh.scale.defined()) {
      normalize_operands();
      Passes<kBackendTag, Real> passes(invocation_, options_, head_, input_, chunks_);
      Batch<Real> batch = passes.batch(scale_);
      batch.grad_outputs =
          reinterpret_cast<const Array<Real, 3>*>(data_or_null(upstream.for_kernels));
      fresh.row_scales = options_.is_symmetric ? Tensor() : scratch(rows_, 1);
      run_passes(passes, batch, fresh, upstream.of_input);
    }

    // Then each sum is scaled, and rounded to its gradient's type.
    if (const Tensor grad = grad_of(options_.input); grad.defined()) {
      write_input_grad(grad, saved.input.defined() ? saved : fresh, upstream.of_input_grad);
    }
    if (weight_grad.defined() && !in_place) {
      const Tensor& sums = saved.weight.defined() ? saved.weight : fresh.weight;
      write_weight_grad(weight_grad, sums.narrow(1, 0, width_), input_, upstream);
    }
    if (const Tensor grad = grad_of(options_.bias); grad.defined()) {
      const Tensor& sums = saved.bias.defined() ? saved.bias : fresh.bias;
      write_weight_grad(grad.unsqueeze(1), sums.narrow(1, 0, 1), ones(rows_, 1), upstream);
    }
    if (const Tensor grad = grad_of(options_.scale); grad.defined()) {
      const Tensor terms = scratch(rows_, 1);
      scale_rows(terms, saved.scale.defined() ? saved.scale : fresh.scale, {},
                 upstream.of_scale_grad, {});
      grad.copy_(terms.sum());
    }
  }

 private:
  // These are as in StatIndex, but shaped. Any may be undefined.
  struct Stats {
    Tensor row_scales{};
    Tensor grads{};
    Tensor input{};
    Tensor weight{};
    Tensor bias{};
    Tensor scale{};
    Tensor pairs{};

    [[nodiscard]] bool has_sums() const {
      return input.defined() || weight.defined() || bias.defined();
    }
  };

  static Real* data_or_null(const Tensor& values, int64_t first = 0) {
    return values.defined() ? const_cast<Real*>(values.const_data_ptr<Real>()) + first : nullptr;
  }

  // Returns the stats that this call saves.
  [[nodiscard]] Stats stats() const {
    const auto flat = [&](StatIndex index) {
      const Tensor& stat = invocation_.stats.at(index);
      const bool may_be_placeholder = index >= kProductGrads && index <= kBiasSums;
      const bool is_saved =
          stat.defined() && (!may_be_placeholder || stat.numel() > kPlaceholderSize);
      return is_saved ? stat.contiguous() : Tensor();
    };
    const auto matrix = [&](StatIndex index, int64_t columns) {
      const Tensor stat = flat(index);
      return stat.defined() ? stat.view({stat.numel() / columns, columns}) : stat;
    };
    const Tensor grads = flat(kProductGrads);
    return {flat(kRowScales),
            grads.defined() ? chunks_.matrix_in(grads, rows_) : grads,
            matrix(kInputSums, width_),
            matrix(kWeightSums, weight_columns_),
            matrix(kBiasSums, kBiasColumns),
            matrix(kScaleGrads, 1),
            flat(kPairSums)};
  }

  // The gradient is undefined unless the call has the argument, and its gradient is wanted.
  [[nodiscard]] Tensor grad_of(std::optional<TensorArg> argument) const {
    return argument ? invocation_.grads.at(*argument) : Tensor();
  }

  [[nodiscard]] Tensor scratch(int64_t rows, int64_t columns) const {
    return invocation_.workspace.tensor({rows, columns}, invocation_.plan.losses.type);
  }

  // Returns scratch for the sums of a wanted gradient, unless they are saved.
  [[nodiscard]] Tensor sums_for(std::optional<TensorArg> argument, const Tensor& saved,
                                int64_t rows, int64_t columns) const {
    return grad_of(argument).defined() && !saved.defined() ? scratch(rows, columns) : Tensor();
  }

  // Returns whether the products can write the weight's gradient itself. A half gradient takes only
  // a single product, and a large one: cuBLAS splits a small one, and may add the parts in half.
  [[nodiscard]] bool can_sum_into(const Tensor& grad, bool single_product) const {
    constexpr int64_t kUnsplitElements = 1 << 22;
    if (!grad.defined() || is_float16(invocation_.call, options_) || smoothing_ != 0 ||
        options_.normalizes) {
      return false;
    }
    return grad.scalar_type() == invocation_.plan.losses.type ||
           (grad.scalar_type() == input_.scalar_type() && single_product &&
            grad.numel() >= kUnsplitElements);
  }

  [[nodiscard]] Tensor ones(int64_t rows, int64_t columns) const {
    return input_.new_ones({rows, columns});
  }

  // Replaces x and the weight with their unit vectors, if the call asks for those.
  void normalize_operands() {
    const auto unit_vectors = [&](const Tensor& vectors) {
      Tensor out = input_.new_empty(vectors.sizes());
      Kernels<kBackendTag, Real>::normalize_rows(scaling_of(out, vectors, {}, {}, {}),
                                                 view_of<2>(vectors), /*is_grad=*/false);
      return out;
    };
    if (options_.normalizes) {
      input_ = unit_vectors(input_);
      head_ = Head(unit_vectors(invocation_.call.tensor(options_.weight)), input_);
    }
  }

  // Writes the batch's results, and those of `out` that are defined. In backward, `out.pairs` is
  // read instead.
  void run_passes(Passes<kBackendTag, Real>& passes, Batch<Real> batch, const Stats& out,
                  const Factor& of_input) {
    batch.scale_grads = data_or_null(out.scale);
    batch.row_scales = data_or_null(out.row_scales);
    batch.grad_unit = data_or_null(grad_unit_);
    const auto add = [&](int64_t first, const Tensor& grads) {
      add_products(out, first, grads, of_input);
    };
    const GradsVisitor visit = out.has_sums() ? GradsVisitor(add) : GradsVisitor();
    if (!options_.is_symmetric) {
      return passes.run_rows(batch, out.grads, visit);
    }
    batch.pair_sums = reinterpret_cast<PairSums<Real>*>(
        data_or_null(out.pairs.defined() ? out.pairs : scratch(rows_, kPairSumsSize)));
    if (invocation_.is_forward() || !out.pairs.defined()) {
      passes.sum_pairs(batch, out.grads);
    }
    passes.run_pairs(batch, out.grads, visit);
  }

  // Runs G W and G^T x for the rows of G from `first` on. The row scales go on x, which is far
  // smaller than G, and so also zero its ignored rows.
  void add_products(const Stats& sums, int64_t first, const Tensor& grads, const Factor& of_input) {
    const int64_t count = grads.size(0);
    // One product multiplies G by x, by the bias's columns of ones, or by both side by side.
    const auto add_weight_grad = [&](const Tensor& out, bool with_input, bool with_ones) {
      if (!with_ones && !sums.row_scales.defined() && of_input.is_one()) {
        return head_.write_weight_grad(out, grads, input_.narrow(0, first, count), first > 0);
      }
      const int64_t input_columns = with_input ? width_ : 0;
      const int64_t columns = weight_columns(input_columns, with_ones);
      const int64_t pitch = with_input && with_ones ? round_up(columns, kLineElements) : columns;
      const Tensor scaled = input_.new_empty({count, pitch});
      const auto fill = [&](int64_t column, const Tensor& x) {
        scale_rows(scaled.narrow(1, column, x.size(1)), x, sums.row_scales, of_input, {}, first);
      };
      if (input_columns > 0) {
        fill(0, input_.narrow(0, first, count));
      }
      if (with_ones) {
        fill(input_columns, ones(count, kBiasColumns));
      }
      head_.write_weight_grad(out.narrow(1, 0, columns), grads, scaled.narrow(1, 0, columns),
                              /*adds=*/first > 0);
    };
    if (sums.input.defined()) {
      head_.write_input_grad(sums.input.narrow(0, first, count), grads);
    }
    if (sums.bias.defined() && sums.weight.defined() && sums.weight.size(1) > width_) {
      add_weight_grad(sums.weight, /*with_input=*/true, /*with_ones=*/true);
      if (first + count == rows_) {
        sums.bias.copy_(sums.weight.narrow(1, width_, kBiasColumns));
      }
      return;
    }
    if (sums.weight.defined()) {
      add_weight_grad(sums.weight, /*with_input=*/true, /*with_ones=*/false);
    }
    if (sums.bias.defined()) {
      add_weight_grad(sums.bias, /*with_input=*/false, /*with_ones=*/true);
    }
  }

  // See Note [Smoothing of rank one].
  Tensor input_shift() { return head_.summed_weight().mul(smoothing_); }

  void write_input_grad(const Tensor& grad, const Stats& sums, const Factor& factor) {
    Tensor shift;
    if (smoothing_ != 0) {
      // The copy is aligned, which a saved tensor need not be.
      const Tensor& saved = invocation_.stats[kInputShift];
      shift = saved.defined() ? saved.clone() : input_shift();
    }
    const bool has_rows = grad.dim() == 2 || grad.is_contiguous();
    const Tensor out = has_rows ? grad : grad.new_empty(grad.sizes());
    write_grad(options_.input,
               scaling_of(out.view({rows_, width_}), sums.input, sums.row_scales, factor, shift));
    grad.copy_(out);
  }

  // `sums` is G^T x, where x is the input or, for the bias, a column of ones.
  void write_weight_grad(const Tensor& grad, const Tensor& sums, const Tensor& x,
                         const Upstream& upstream) const {
    Tensor shift;
    if (smoothing_ != 0) {
      const Tensor counts = ignored_rows(options_).logical_not();
      const Tensor terms = x.new_empty(x.sizes(), at::kFloat);
      scale_rows(terms, x, counts.to(at::kFloat), upstream.of_input, {});
      shift = terms.sum(0).mul_(smoothing_);
    }
    write_grad(options_.weight, scaling_of(grad, sums, {}, upstream.of_weight_grad, shift));
  }

  // With unit vectors, the sums are their gradient, and not yet that of the argument.
  void write_grad(TensorArg argument, const Scaling<Real>& scaling) const {
    options_.normalizes
        ? Kernels<kBackendTag, Real>::normalize_rows(
              scaling, view_of<2>(invocation_.call.tensor(argument)), /*is_grad=*/true)
        : Kernels<kBackendTag, Real>::scale_rows(scaling);
  }

  // See Scaling. `first` is the row of the batch that the matrices start at.
  static Scaling<Real> scaling_of(const Tensor& out, const Tensor& in, const Tensor& row_scales,
                                  const Factor& factor, const Tensor& shift, int64_t first = 0) {
    return {view_of<2>(in),
            view_of<2>(out),
            data_or_null(row_scales, first),
            data_or_null(factor.rows, first),
            factor.flags,
            data_or_null(factor.unit),
            data_or_null(shift)};
  }

  static void scale_rows(const Tensor& out, const Tensor& in, const Tensor& row_scales,
                         const Factor& factor, const Tensor& shift, int64_t first = 0) {
    Kernels<kBackendTag, Real>::scale_rows(scaling_of(out, in, row_scales, factor, shift, first));
  }

  const Invocation& invocation_;
  const Options& options_;
  int64_t rows_;
  int64_t classes_;
  int64_t width_;
  int64_t weight_columns_;
  Tensor input_;      // This is x, as [rows, width].
  Tensor scale_;      // See Batch::scale.
  Tensor grad_unit_;  // See Note [Float16's range].
  double smoothing_;  // See Note [Smoothing of rank one].
  Head head_;
  Chunks chunks_;
};

}  // namespace lossops::linear
