// The loop over chunks of rows, each of which takes the general path or the tuned one.
// Note [Three products] defines G.
#pragma once

#include "ops/families/linear/head.h"
#include "ops/families/linear/smoothing.h"
#include "ops/families/linear/stats.h"

namespace lossops::linear {

template <Backend kBackendTag, class Real>
class Chunks {
 public:
  Chunks(const Invocation& invocation, const Options& options, Head& head, const Tensor& input)
      : invocation_(invocation),
        options_(options),
        head_(head),
        input_(input),
        classes_(invocation.call.tensor(options.at.linear_weight).size(0)) {}

  // Returns G for `rows` rows, in the memory of a flat tensor.
  [[nodiscard]] Tensor matrix_in(const Tensor& flat, int64_t rows) const {
    return flat.narrow(0, 0, rows * pitch()).view({rows, pitch()}).narrow(1, 0, classes_);
  }

  // Returns the batch without its results.
  [[nodiscard]] Batch<Real> batch() const {
    const Call& call = invocation_.call;
    return {.rows = input_.size(0),
            .classes = classes_,
            .transform = transform_of(call, options_),
            .objective = objective_of(call, options_),
            .gives_log_probs = options_.gives_log_probs,
            .labels = invocation_.workspace.contiguous<int64_t>(
                call.tensor(options_.at.target).to(at::kLong)),
            .ignore_index = call.integer(options_.at.ignore_index),
            .bias = by_class(options_.at.linear_bias, takes_tuned_path() ? kBiasPadding : 0),
            .class_weight = by_class(options_.class_weight, 0)};
  }

  // Writes the batch's results. G goes into `kept` if that is defined, and `visit(first row, G)` is
  // shown each chunk of it if it is given. An empty batch has one empty chunk.
  void run(Batch<Real> batch, const Tensor& kept,
           c10::function_ref<void(int64_t, const Tensor&)> visit) const {
    const bool tuned = takes_tuned_path();
    if (tuned && batch.objective.smooths_apart) {
      batch.product_sums = invocation_.workspace.contiguous<Real>(product_sums());
    }
    const int64_t rows = chunk_rows(tuned);
    const at::ScalarType operand = input_.scalar_type();
    const bool in_place = !tuned && operand == invocation_.plan.losses.type;
    const bool needs_grads = kept.defined() || visit || tuned || in_place;
    const Tensor own_grads = needs_grads && !kept.defined()
                                 ? matrix_in(scratch(rows * pitch(), operand), rows)
                                 : Tensor();
    const Tensor own_products =
        tuned || in_place ? Tensor() : matrix_in(scratch(rows * pitch()), rows);
    int64_t first = 0;
    do {
      const int64_t count = std::min(rows, batch.rows - first);
      const Tensor x = input_.narrow(0, first, count);
      const Tensor grads = kept.defined() ? kept.narrow(0, first, count)
                           : needs_grads  ? own_grads.narrow(0, 0, count)
                                          : Tensor();
      if (tuned) {
        run_tuned(batch, {first, view_of<2>(x), view_of<2>(grads)});
      } else {
        const Tensor products = in_place ? grads : own_products.narrow(0, 0, count);
        head_.write_products(products, x);
        Chunk chunk{first, view_of<2>(products), Matrix()};
        if (kept.defined() || visit) {
          chunk = {first, chunk.input, view_of<2>(grads), is_multiple_of_exp()};
        }
        Kernels<kBackendTag, Real>::run_rows(batch, chunk);
      }
      if (visit) {
        visit(first, grads);
      }
      first += rows;
    } while (first < batch.rows);
  }

  [[nodiscard]] Tensor scratch(int64_t count, std::optional<at::ScalarType> type = {}) const {
    return invocation_.workspace.tensor(count, type.value_or(invocation_.plan.losses.type));
  }

 private:
  static constexpr bool kCanBeTuned =
      kWithCutlass && kBackendTag == Backend::cuda && std::is_same_v<Real, float>;

  // Returns an aligned copy of a value for each class, and then `padding` zeros.
  [[nodiscard]] const Real* by_class(std::optional<TensorArg> argument, int64_t padding) const {
    if (!argument || !invocation_.call.has(*argument)) {
      return nullptr;
    }
    const Tensor values = scratch(classes_ + padding);
    values.narrow(0, 0, classes_).copy_(invocation_.call.tensor(*argument));
    if (padding > 0) {
      values.narrow(0, classes_, padding).zero_();
    }
    return values.const_data_ptr<Real>();
  }

  // Returns each row's sum of x W^T + bias.
  [[nodiscard]] Tensor product_sums() const {
    const Tensor sums = input_.to(at::kFloat).mv(head_.summed_weight());
    const Tensor& bias = invocation_.call.tensor(options_.at.linear_bias);
    return bias.defined() ? sums.add_(bias.sum(at::kFloat)) : sums;
  }

  // Padding a short row to whole cache lines would add much to its size.
  [[nodiscard]] int64_t pitch() const {
    return round_up(classes_, classes_ > 16 * kLineElements ? kLineElements : kRowAlignment);
  }

  // Chunks are of nearly one size, as a short last one would run its products inefficiently.
  [[nodiscard]] int64_t chunk_rows(bool tuned) const {
    constexpr int64_t kTileRows = 256;
    const Call& call = invocation_.call;
    const int64_t rows = std::max<int64_t>(input_.size(0), 1);
    if (call.is_given(options_.at.chunk_size)) {
      return std::min(rows, call.integer(options_.at.chunk_size));
    }
    // With half operands the general path holds each logit in float32 as well.
    const bool holds_both = !tuned && input_.scalar_type() != invocation_.plan.losses.type;
    const int64_t limit =
        rows_within_bound(input_.numel(), kSpareBytesInForward, classes_) / (holds_both ? 2 : 1);
    const int64_t even = ceil_div(rows, ceil_div(rows, limit / kTileRows * kTileRows));
    return std::min(rows, round_up(even, kTileRows));
  }

  // Returns whether G can be stored as E and a scale for each row. The entropy's gradient cannot.
  [[nodiscard]] bool is_multiple_of_exp() const {
    const bool has_entropy_grad = options_.gives_log_probs && !invocation_.is_forward() &&
                                  invocation_.grad_outputs[softmax::kEntropy].defined();
    return suits_tuned_path(invocation_.call, options_) && !has_entropy_grad;
  }

  [[nodiscard]] bool takes_tuned_path() const {
    return kCanBeTuned && is_multiple_of_exp() && chunk_rows(/*tuned=*/true) >= kMinTunedSize &&
           has_tuned_path() && is_tma_operand(input_) && is_tma_operand(head_.rounded_weight());
  }

  void run_tuned([[maybe_unused]] const Batch<Real>& batch,
                 [[maybe_unused]] const Chunk& chunk) const {
    if constexpr (kCanBeTuned) {
      HopperKernels::run(batch, chunk, view_of<2>(head_.rounded_weight()));
    }
  }

  const Invocation& invocation_;
  const Options& options_;
  Head& head_;
  const Tensor& input_;
  int64_t classes_;
};

}  // namespace lossops::linear
