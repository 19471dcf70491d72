// The kernels that a pass over the chunks runs, for each kind of loss and on each path.
#pragma once

#include "ops/families/linear/chunks.h"
#include "ops/families/linear/smoothing.h"

namespace lossops::linear {

template <Backend kBackendTag, class Real>
class Passes {
 public:
  Passes(const Invocation& invocation, const Options& options, Head& head, const Tensor& input,
         Chunks& chunks)
      : invocation_(invocation),
        options_(options),
        head_(head),
        input_(input),
        chunks_(chunks),
        classes_(invocation.call.tensor(options.weight).size(0)),
        tuned_(kCanBeTuned && chunks.allows_tuned_path()) {}

  // Returns the batch without its results.
  [[nodiscard]] Batch<Real> batch(const Tensor& scale) const {
    const Objective objective = objective_of(invocation_.call, options_);
    return {.rows = input_.size(0),
            .classes = classes_,
            .transform = options_.transform,
            .objective = objective,
            .gives_log_probs = options_.gives_log_probs,
            .labels = elements_of<int64_t>(options_.target),
            .ignore_index = options_.ignore_index,
            .bias = by_class(bias()),
            .class_weight = by_class(options_.class_weight),
            .key_ids = elements_of<int64_t>(options_.key_ids),
            .scale = elements_of<Real>(scale),
            .product_sums =
                elements_of<Real>(tuned_ && objective.smooths_apart ? product_sums() : Tensor())};
  }

  // Writes the results of a softmax along each row. G goes into `kept` if that is defined, and
  // `visit` is shown each chunk of it if it is given.
  void run_rows(const Batch<Real>& batch, const Tensor& kept, GradsVisitor visit) {
    const auto step = [&](const Chunk& chunk) {
      if constexpr (kCanBeTuned) {
        if (tuned_) {
          return HopperKernels::run(batch, chunk, weight());
        }
      }
      General::run_rows(batch, chunk);
    };
    chunks_.for_each(tuned_, /*writes_grads=*/tuned_ || kept.defined() || visit, kept, step, visit);
  }

  // Writes `batch.pair_sums`, in the first pass of Note [The symmetric loss].
  void sum_pairs(const Batch<Real>& batch, const Tensor& kept) {
    void* key_states =
        tuned_ ? invocation_.workspace.array<char>(batch.rows * HopperKernels::kStateBytes)
               : nullptr;
    const auto step = [&](const Chunk& chunk) {
      if constexpr (kCanBeTuned) {
        if (tuned_) {
          return HopperKernels::sum_pairs(batch, chunk, view_of<2>(input_), weight(), key_states);
        }
      }
      General::run_rows(batch, chunk);
      General::sum_columns(batch, chunk);
    };
    chunks_.for_each(tuned_, /*writes_grads=*/false, kept, step, {});
  }

  // Does what `run_rows` does for the symmetric loss, from `batch.pair_sums`.
  void run_pairs(const Batch<Real>& batch, const Tensor& kept, GradsVisitor visit) {
    if (!kept.defined() && !visit && batch.scale_grads == nullptr) {
      return General::finish_pairs(batch, {});
    }
    const int64_t pitch = round_up(classes_, kRowAlignment);
    Real* arrays = invocation_.workspace.array<Real>(5 * pitch);
    const PairGrads<Real> grads{{arrays, arrays + pitch},
                                {arrays + 2 * pitch, arrays + 3 * pitch},
                                arrays + 4 * pitch,
                                tuned_ ? HopperKernels::kLogitUnit : 1};
    General::finish_pairs(batch, grads);
    const auto step = [&](const Chunk& chunk) {
      if constexpr (kCanBeTuned) {
        if (tuned_) {
          return HopperKernels::write_pair_grads(batch, chunk, weight(), grads);
        }
      }
      General::write_pair_grads(batch, chunk, grads);
    };
    chunks_.for_each(tuned_, /*writes_grads=*/true, kept, step, visit);
  }

 private:
  using General = Kernels<kBackendTag, Real>;
  static constexpr bool kCanBeTuned =
      kWithCutlass && kBackendTag == Backend::cuda && std::is_same_v<Real, float>;

  [[nodiscard]] Matrix weight() const { return view_of<2>(head_.rounded_weight()); }

  [[nodiscard]] Tensor bias() const {
    return options_.bias ? invocation_.call.tensor(*options_.bias) : Tensor();
  }

  template <class T>
  [[nodiscard]] const T* elements_of(const Tensor& values) const {
    return values.defined()
               ? invocation_.workspace.contiguous<T>(values.to(c10::CppTypeToScalarType<T>::value))
               : nullptr;
  }

  // Returns an aligned copy of a value for each class.
  [[nodiscard]] const Real* by_class(const Tensor& values) const {
    return elements_of<Real>(
        values.defined() ? values.new_empty(classes_, invocation_.plan.losses.type).copy_(values)
                         : values);
  }

  // Returns each row's sum of x W^T + bias.
  [[nodiscard]] Tensor product_sums() const {
    const Tensor sums = input_.to(at::kFloat).mv(head_.summed_weight());
    return options_.bias ? sums.add_(bias().sum(at::kFloat)) : sums;
  }

  const Invocation& invocation_;
  const Options& options_;
  Head& head_;
  const Tensor& input_;
  Chunks& chunks_;
  int64_t classes_;
  bool tuned_;
};

}  // namespace lossops::linear
