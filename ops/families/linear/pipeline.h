// The order of the products in forward and backward. See Note [Three products].
#pragma once

#include <ATen/ops/ones.h>

#include "ops/families/linear/chunks.h"
#include "ops/families/rows/total.h"

namespace lossops::linear {

template <Backend kBackendTag, class Real>
class Pipeline {
 public:
  Pipeline(const Invocation& invocation, const Options& options)
      : invocation_(invocation),
        at_(options.at),
        rows_(invocation.call.tensor(at_.target).numel()),
        classes_(invocation.call.tensor(at_.weight).size(0)),
        width_(invocation.call.tensor(at_.weight).size(1)),
        input_(invocation.call.tensor(at_.input).reshape({rows_, width_})),
        smoothing_(smoothing_constant(invocation.call, options)),
        head_(invocation.call.tensor(at_.weight), input_),
        chunks_(invocation, options, head_, input_) {}

  void forward() {
    const c10::ArrayRef<Tensor> outputs = invocation_.outputs;
    const KernelFlags flags = flags_of(invocation_);
    Batch<Real> batch = chunks_.batch();
    if (flags.reduces) {
      batch.weighted_losses = invocation_.workspace.array<Array<double, 2>>(rows_);
    } else {
      batch.losses = outputs[0].mutable_data_ptr<Real>();
    }
    if (batch.gives_log_probs) {
      batch.entropy = outputs[1].mutable_data_ptr<Real>();
      batch.logsumexp = outputs[2].mutable_data_ptr<Real>();
      batch.is_top1 = outputs[3].mutable_data_ptr<bool>();
    }
    run_chunks(batch, saved(kRowScales), saved_product_grads(), saved_sums(), Factor());
    if (flags.reduces) {
      TotalKernels<kBackendTag>::run(flags, batch.weighted_losses, rows_);
    }
  }

  void backward() {
    const bool uses_saved =
        std::ranges::none_of(invocation_.grad_outputs.slice(1), &Tensor::defined);
    const Tensor all_grad_outputs = uses_saved ? Tensor() : stacked_grad_outputs();
    const Factor upstream = uses_saved ? first_upstream() : normalize(all_grad_outputs);
    const Sums known = uses_saved ? saved_sums() : Sums();
    const Tensor kept = uses_saved ? saved_product_grads() : Tensor();

    // The weight's products take x times `before`, and their sums are multiplied by `after`.
    auto [before, after] = split(upstream);
    const Tensor& weight_grad = invocation_.grads[at_.weight];
    const bool direct = !known.weight.defined() && can_sum_into(weight_grad, kept.defined());
    if (direct && !upstream.rows.defined()) {
      std::swap(before, after);
    }
    const Sums missing{sums_for(at_.input, known.input, rows_, width_),
                       direct ? weight_grad : sums_for(at_.weight, known.weight, classes_, width_),
                       sums_for(at_.bias, known.bias, classes_, kBiasColumns)};
    // Saved sums of the input's gradient go with the saved row scales, and new ones with their own.
    Tensor row_scales = uses_saved ? saved(kRowScales) : Tensor();
    if (kept.defined()) {
      add_products(missing, 0, kept, row_scales, before);
    } else if (missing.any()) {
      Batch<Real> batch = chunks_.batch();
      batch.grad_outputs =
          uses_saved ? nullptr
                     : static_cast<const Array<Real, 3>*>(all_grad_outputs.const_data_ptr());
      const Tensor own_scales = chunks_.scratch(rows_);
      run_chunks(batch, own_scales, {}, missing, before);
      row_scales = known.input.defined() ? row_scales : own_scales;
    }

    const auto either = [](const Tensor& a, const Tensor& b) { return a.defined() ? a : b; };
    if (const Tensor& grad = invocation_.grads[at_.input]; grad.defined()) {
      write_input_grad(grad, either(known.input, missing.input), row_scales, upstream);
    }
    if (weight_grad.defined() && !direct) {
      scale_rows(weight_grad, either(known.weight, missing.weight), {}, after, 0,
                 weight_shift(input_, before));
    }
    if (const Tensor& grad = invocation_.grads[at_.bias]; grad.defined()) {
      const Tensor shift = weight_shift(input_.new_ones({rows_, 1}), before);
      scale_rows(grad.unsqueeze(1), either(known.bias, missing.bias).narrow(1, 0, 1), {}, after, 0,
                 shift);
    }
  }

 private:
  // The results of the second and third products, before their last scaling. Any may be undefined.
  struct Sums {
    Tensor input;
    Tensor weight;
    Tensor bias;

    [[nodiscard]] bool any() const { return input.defined() || weight.defined() || bias.defined(); }
  };

  // An upstream gradient: one for each row, or else the flags' gradient scale. It starts as 1.
  struct Factor {
    KernelFlags flags{};
    Tensor rows{};
  };

  // Returns an undefined tensor if forward has not saved that stat.
  [[nodiscard]] Tensor saved(StatIndex index) const {
    const Tensor& stat = invocation_.stats.at(index);
    return stat.defined() && stat.numel() > 0 ? invocation_.workspace.keep(stat.contiguous())
                                              : Tensor();
  }

  [[nodiscard]] Tensor saved_product_grads() const {
    const Tensor flat = saved(kProductGrads);
    return flat.defined() ? chunks_.matrix_in(flat, rows_) : flat;
  }

  [[nodiscard]] Sums saved_sums() const {
    const auto matrix = [&](StatIndex index, int64_t columns) {
      const Tensor flat = saved(index);
      return flat.defined() ? flat.view({-1, columns}) : flat;
    };
    return {matrix(kInputSums, width_), matrix(kWeightSums, width_),
            matrix(kBiasSums, kBiasColumns)};
  }

  // Returns scratch for the sums of a wanted gradient, unless they are known.
  [[nodiscard]] Tensor sums_for(TensorArg argument, const Tensor& known, int64_t rows,
                                int64_t columns) const {
    const bool needed = invocation_.grads.at(argument).defined() && !known.defined();
    return needed ? chunks_.scratch(rows * columns).view({rows, columns}) : Tensor();
  }

  // Returns whether the products can write the weight's gradient itself. A half gradient takes only
  // a single product, and a large one: cuBLAS splits a small one, and may add the parts in half.
  [[nodiscard]] bool can_sum_into(const Tensor& grad, bool single_product) const {
    constexpr int64_t kUnsplitElements = 1 << 22;
    if (!grad.defined() || is_narrow() || smoothing_ != 0) {
      return false;
    }
    return grad.scalar_type() == invocation_.plan.losses.type ||
           (grad.scalar_type() == input_.scalar_type() && single_product &&
            grad.numel() >= kUnsplitElements);
  }

  // Float16 operands have too little range for an upstream gradient, so it is applied afterwards.
  [[nodiscard]] bool is_narrow() const { return input_.scalar_type() == at::kHalf; }

  // Divides upstream gradients by the largest if their range matters, and returns the divisor.
  [[nodiscard]] Factor normalize(const Tensor& grad_outputs) const {
    Factor divisor;
    if (is_narrow() && rows_ > 0) {
      const Tensor largest =
          grad_outputs.abs().nan_to_num(0, 0, 0).amax().clamp_min(smallest_normal().f32);
      grad_outputs.div_(largest);
      divisor.flags.grad_output = scalar_ref_of(invocation_.workspace.keep(largest));
    }
    return divisor;
  }

  [[nodiscard]] Factor first_upstream() const {
    const Tensor& rows = grad_losses_of(invocation_);
    return {flags_of(invocation_), rows.defined() ? rows.contiguous().view(-1) : rows};
  }

  [[nodiscard]] Tensor stacked_grad_outputs() const {
    const Tensor stacked = chunks_.scratch(3 * rows_).view({rows_, 3});
    for (int i = 0; i < 3; ++i) {
      const Tensor& grad = invocation_.grad_outputs[i];
      grad.defined() ? stacked.select(1, i).copy_(grad.flatten()) : stacked.select(1, i).zero_();
    }
    return stacked;
  }

  // Returns the part of an upstream gradient that differs between rows, and the rest.
  [[nodiscard]] std::pair<Factor, Factor> split(const Factor& upstream) const {
    if (!upstream.rows.defined()) {
      return {Factor(), upstream};
    }
    const Tensor rows = is_narrow() ? upstream.rows.clone() : upstream.rows;
    return {Factor{{}, rows}, normalize(rows)};
  }

  // `first` is the row of the batch that the matrices start at.
  void scale_rows(const Tensor& out, const Tensor& in, const Tensor& row_scales,
                  const Factor& factor, int64_t first = 0, const Tensor& shift = {}) const {
    const auto from_first = [&](const Tensor& values) {
      return values.defined() ? values.const_data_ptr<Real>() + first : nullptr;
    };
    Kernels<kBackendTag, Real>::scale_rows(
        {view_of<2>(in), view_of<2>(out), from_first(row_scales), from_first(factor.rows),
         factor.flags, shift.defined() ? shift.const_data_ptr<Real>() : nullptr});
  }

  // Returns what smoothing adds to each row of G^T x, unless that is nothing.
  [[nodiscard]] Tensor weight_shift(const Tensor& x, const Factor& before) const {
    if (smoothing_ == 0) {
      return {};
    }
    const Call& call = invocation_.call;
    const Tensor counts =
        call.tensor(at_.target).to(at::kLong).flatten().ne(call.integer(at_.ignore_index));
    const Tensor terms = x.new_empty(x.sizes(), at::kFloat);
    scale_rows(terms, x, counts.to(at::kFloat), before);
    return terms.sum(0).mul_(smoothing_);
  }

  void write_input_grad(const Tensor& grad, const Tensor& sums, const Tensor& row_scales,
                        const Factor& upstream) {
    const Tensor shift = smoothing_ == 0 ? Tensor() : head_.summed_weight().mul_(smoothing_);
    const bool has_rows = grad.dim() == 2 || grad.is_contiguous();
    const Tensor out = has_rows ? grad : grad.new_empty(grad.sizes());
    scale_rows(out.view({rows_, width_}), sums, row_scales, upstream, 0, shift);
    grad.copy_(out);
  }

  void run_chunks(Batch<Real> batch, const Tensor& row_scales, const Tensor& kept, const Sums& sums,
                  const Factor& before) {
    batch.row_scales = row_scales.defined() ? row_scales.mutable_data_ptr<Real>() : nullptr;
    const auto add = [&](int64_t first, const Tensor& grads) {
      add_products(sums, first, grads, row_scales, before);
    };
    sums.any() ? chunks_.run(batch, kept, add) : chunks_.run(batch, kept, {});
  }

  // Runs the second and third products for the rows of G from `first` on. The row scales go on x,
  // which is far smaller than G, and so also zero its ignored rows.
  void add_products(const Sums& sums, int64_t first, const Tensor& grads, const Tensor& row_scales,
                    const Factor& before) {
    const int64_t count = grads.size(0);
    const auto add_weight_grad = [&](const Tensor& out, const Tensor& x) {
      const Tensor scaled = at::empty(x.sizes(), grads.options());
      scale_rows(scaled, x, row_scales, before, first);
      head_.write_weight_grad(out, grads, scaled, /*adds=*/first > 0);
    };
    if (sums.input.defined()) {
      head_.write_input_grad(sums.input.narrow(0, first, count), grads);
    }
    if (sums.weight.defined()) {
      add_weight_grad(sums.weight, input_.narrow(0, first, count));
    }
    if (sums.bias.defined()) {
      add_weight_grad(sums.bias, at::ones({count, kBiasColumns}, grads.options()));
    }
  }

  const Invocation& invocation_;
  const Arguments& at_;
  int64_t rows_;
  int64_t classes_;
  int64_t width_;
  Tensor input_;      // This is [rows, width].
  double smoothing_;  // See Note [Smoothing of rank one].
  Head head_;
  Chunks<kBackendTag, Real> chunks_;
};

}  // namespace lossops::linear
