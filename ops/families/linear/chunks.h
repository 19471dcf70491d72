// The loop over chunks of rows, each of which takes the general path or the tuned one.
// Note [Three products] defines G.
#pragma once

#include "ops/families/linear/head.h"
#include "ops/families/linear/memory_bound.h"
#include "ops/families/linear/tuned_path.h"

namespace lossops::linear {

// This is given the first row of a chunk, and its G.
using GradsVisitor = c10::function_ref<void(int64_t, const Tensor&)>;

class Chunks {
 public:
  Chunks(const Invocation& invocation, const Options& options, Head& head, const Tensor& input)
      : invocation_(invocation),
        options_(options),
        head_(head),
        input_(input),
        classes_(invocation.call.tensor(options.weight).size(0)) {}

  // Returns G for `rows` rows, in the memory of a flat tensor.
  [[nodiscard]] Tensor matrix_in(const Tensor& flat, int64_t rows) const {
    return flat.narrow(0, 0, rows * pitch()).view({rows, pitch()}).narrow(1, 0, classes_);
  }

  // Has `step` run the kernels of each chunk, and then calls `visit` if that is given. With
  // `writes_grads` a chunk has room for G, which is in `kept` if that is defined. An empty batch
  // has one empty chunk.
  void for_each(bool tuned, bool writes_grads, const Tensor& kept,
                c10::function_ref<void(const Chunk&)> step, GradsVisitor visit) {
    // A tuned pass that stores nothing has room for larger chunks, and so fewer launches.
    const int64_t rows =
        chunk_rows(tuned) * (tuned && !writes_grads && !options_.chunk_size ? 2 : 1);
    const at::ScalarType real = invocation_.plan.losses.type;
    const bool in_place = !tuned && input_.scalar_type() == real;
    const auto own = [&](Tensor& matrix, at::ScalarType type, int64_t count) {
      if (!matrix.defined()) {
        matrix = matrix_in(invocation_.workspace.tensor(rows * pitch(), type), rows);
      }
      return matrix.narrow(0, 0, count);
    };
    int64_t first = 0;
    do {
      const int64_t count = std::min(rows, input_.size(0) - first);
      const Tensor x = input_.narrow(0, first, count);
      Tensor grads;
      if (writes_grads || in_place) {
        grads = kept.defined() ? kept.narrow(0, first, count)
                               : own(own_grads_, input_.scalar_type(), count);
      }
      Tensor operand = x;
      if (!tuned) {
        operand = in_place ? grads : own(own_products_, real, count);
        if (!holds_all_products_) {
          head_.write_products(operand, x);
        }
        holds_all_products_ = !writes_grads && count == input_.size(0);
      }
      step({first, view_of<2>(operand), view_of<2>(writes_grads ? grads : Tensor()),
            writes_grads && is_multiple_of_exp()});
      if (visit) {
        visit(first, grads);
      }
      first += rows;
    } while (first < input_.size(0));
  }

  // Returns whether this call may take the tuned path, if its back end has one.
  [[nodiscard]] bool allows_tuned_path() const {
    return is_multiple_of_exp() && chunk_rows(/*tuned=*/true) >= kMinTunedSize &&
           has_tuned_path() && is_tma_operand(input_) && is_tma_operand(head_.rounded_weight());
  }

 private:
  // Padding a short row to whole cache lines would add much to its size.
  [[nodiscard]] int64_t pitch() const {
    return round_up(classes_, classes_ > 16 * kLineElements ? kLineElements : kRowAlignment);
  }

  // Chunks are of nearly one size, as a short last one would run its products inefficiently.
  [[nodiscard]] int64_t chunk_rows(bool tuned) const {
    constexpr int64_t kTileRows = 256;
    const int64_t rows = std::max<int64_t>(input_.size(0), 1);
    if (options_.chunk_size) {
      return std::min(rows, *options_.chunk_size);
    }
    // With half operands the general path holds each logit in float32 as well.
    const bool holds_both = !tuned && input_.scalar_type() != invocation_.plan.losses.type;
    const int64_t limit = most_rows_in_chunk(invocation_.call, options_) / (holds_both ? 2 : 1);
    const int64_t even = ceil_div(rows, ceil_div(rows, limit / kTileRows * kTileRows));
    const int64_t chunk = std::min(rows, round_up(even, kTileRows));
    // A second wave that is less than half full costs more than further chunks do.
    const int64_t wave = tuned && chunk < rows ? rows_in_a_wave(input_.size(1)) : 0;
    return chunk > wave && 2 * chunk < 3 * wave ? wave : chunk;
  }

  // Returns whether G can be stored as E and a scale for each row. The entropy's gradient cannot.
  [[nodiscard]] bool is_multiple_of_exp() const {
    const bool has_entropy_grad = options_.gives_log_probs && !invocation_.is_forward() &&
                                  invocation_.grad_outputs[softmax::kEntropy].defined();
    return suits_tuned_path(invocation_.call, options_) && !has_entropy_grad;
  }

  const Invocation& invocation_;
  const Options& options_;
  Head& head_;
  const Tensor& input_;
  int64_t classes_;
  Tensor own_grads_;
  Tensor own_products_;
  bool holds_all_products_ = false;  // A second pass over a single chunk then needs no product.
};

}  // namespace lossops::linear
