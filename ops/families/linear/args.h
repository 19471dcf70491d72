// What the kernels of the linear family are told, and which there are. pipeline.h runs them.
#pragma once

#include "ops/families/linear/symmetric_args.h"
#include "ops/families/softmax/logits.h"
#include "ops/kernel/reduction.h"
#include "ops/kernel/view.h"

namespace lossops::linear {

// The options of a row's loss. See `loss_row` in row.h.
struct Objective {
  Scalar epsilon = 0;
  Scalar z_loss = 0;
  Scalar label_share = 1;      // This is 1 - label_smoothing.
  Scalar uniform_share = 0;    // This is label_smoothing / classes.
  bool smooths_apart = false;  // See Note [Smoothing of rank one].

  [[nodiscard]] LOSSOPS_INLINE bool smooths() const { return uniform_share.f64 > 0; }
};

// All rows of a call. Every array is contiguous, and indexed by row unless it says otherwise.
template <class Real>
struct Batch {
  int64_t rows;
  int64_t classes;
  LogitTransform transform;
  Objective objective;
  bool gives_log_probs;   // The operator is linear_log_probs, and has no use for `objective`.
  const int64_t* labels;  // Without these, row i has label i.
  int64_t ignore_index;
  // These are indexed by class, and aligned for vector loads. Each is null if it is absent.
  const Real* bias;
  const Real* class_weight;
  const int64_t* key_ids;  // A row leaves out the other classes that have its label's id.
  // This one number multiplies the logits, unless it is null. It is left out of G.
  const Real* scale;
  // The tuned path takes each row's sum of x W^T + bias from here, if it smooths.
  const Real* product_sums = nullptr;

  // The results follow. Each is null if it is not wanted.
  Real* losses = nullptr;  // linear_log_probs has its first output here.
  // Each row has its loss and its share of the divisor here.
  Array<double, 2>* weighted_losses = nullptr;
  Real* entropy = nullptr;
  Real* logsumexp = nullptr;
  bool* is_top1 = nullptr;
  Real* max = nullptr;          // See Note [Shards of the classes].
  Real* scale_grads = nullptr;  // These add up to the gradient of `scale`, in the unit of G.
  PairSums<Real>* pair_sums = nullptr;  // See Note [The symmetric loss].

  // Each row has the upstream gradients of its log-probability, entropy and logsumexp here.
  // Without them, the first output has a gradient of 1.
  const Array<Real, 3>* grad_outputs = nullptr;
  // A row's gradient is this times its row of Chunk::grads. It is 0 if the row is ignored.
  // The symmetric loss has none.
  Real* row_scales = nullptr;
  const Real* grad_unit = nullptr;  // Chunk::grads is in this unit. See Note [Float16's range].

  // Returns -1 if the row is ignored.
  template <class Memory>
  [[nodiscard]] LOSSOPS_INLINE int checked_label(int64_t row) const {
    if (labels == nullptr) {
      return static_cast<int>(row);
    }
    const int64_t label = labels[row];
    if (label != ignore_index && (label < 0 || label >= classes)) {
      const char* name = gives_log_probs ? "linear_log_probs" : "linear_cross_entropy";
      Memory::reject({name, "target", "ignore_index"}, label, classes);
    }
    return label == ignore_index ? -1 : static_cast<int>(label);
  }

  // Returns `transform` with the learned scale in it. A scale of 0 is read as a tiny one, as its
  // gradient is found by dividing by it.
  [[nodiscard]] LOSSOPS_INLINE LogitTransform logit_transform() const {
    constexpr Real kTiny = 1e-20;
    if (scale == nullptr) {
      return transform;
    }
    const Real factor = *scale > -kTiny && *scale < kTiny ? kTiny : *scale;
    return {{static_cast<float>(factor), factor}, 1, 1, false};
  }

  [[nodiscard]] LOSSOPS_INLINE Real unit() const { return grad_unit == nullptr ? 1 : *grad_unit; }
};

// Rows of scratch start at a multiple of this many elements.
inline constexpr int64_t kRowAlignment = 16;

// Some neighbouring rows of the batch.
struct Chunk {
  int64_t first;
  // The general path is given x W^T, and the tuned path x itself.
  Matrix input;
  // The kernels write G here, unless this is absent. It may be `input` itself.
  Matrix grads;
  // G is bfloat16, and a multiple of exp(logit) in all but the label's column.
  bool may_store_exps = false;
};

// Each row of `out` is (row scale * in + shift) * upstream gradient, rounded once.
template <class Real>
struct Scaling {
  Matrix in;
  Matrix out;
  const Real* row_scales;    // Without these each is 1.
  const Real* grad_outputs;  // Without these all rows have the gradient scale of `flags`.
  KernelFlags flags;
  const Real* unit;   // This one number multiplies the upstream gradient, unless it is null.
  const Real* shift;  // This is aligned for vector loads, and indexed by column. It may be null.

  template <class Memory>
  [[nodiscard]] LOSSOPS_INLINE Array<Real, 2> factors(int64_t row) const {
    const Real upstream =
        grad_outputs == nullptr ? gradient_scale<Memory, Real>(flags) : grad_outputs[row];
    return {row_scales == nullptr ? 1 : row_scales[row],
            unit == nullptr ? upstream : upstream * *unit};
  }

  // An ignored row may hold NaN, and a mean over no rows has an infinite scale. Both give 0.
  template <class V>
  static LOSSOPS_INLINE V scaled(V x, V shift, V row_scale, V grad_output) {
    return mul_no_nan(select(row_scale == V(0), V(0), row_scale * x + shift), grad_output);
  }
};

// The map from a vector x to x / max(norm(x), 1e-12), as in F.normalize, and its derivative.
template <class V>
struct Normalization {
  V inverse_norm;
  V along;  // The gradient has this multiple of x in it.

  // `dot` is the product of x with the gradient of its unit vector, or 0 if x itself is mapped.
  LOSSOPS_INLINE Normalization(V squares, V dot) {
    const V norm = sqrt(squares);
    inverse_norm = V(1) / max(V(1e-12), norm);
    along = select(norm > V(1e-12), dot * inverse_norm * inverse_norm, V(0));
  }

  // `in` is x itself, or the gradient of its unit vector.
  LOSSOPS_INLINE V operator()(V in, V x) const { return (in - along * x) * inverse_norm; }
};

// cpu.cpp and cuda.cu define these, for float and double.
template <Backend kBackendTag, class Real>
struct Kernels {
  // Turns a chunk of products into its results and gradients.
  static void run_rows(const Batch<Real>& batch, const Chunk& chunk);

  static void scale_rows(const Scaling<Real>& scaling);
  // This first puts each row through the Normalization of the same row of `vectors`. `scaling.in`
  // is either those vectors or, if it `is_grad`, the gradient of their unit vectors.
  static void normalize_rows(const Scaling<Real>& scaling, const Matrix& vectors, bool is_grad);

  // These are the steps of Note [The symmetric loss], in order. The first follows `run_rows`.
  static void sum_columns(const Batch<Real>& batch, const Chunk& chunk);
  static void finish_pairs(const Batch<Real>& batch, const PairGrads<Real>& grads);
  static void write_pair_grads(const Batch<Real>& batch, const Chunk& chunk,
                               const PairGrads<Real>& grads);
};

// The tuned path's soft cap has an error in proportion to the cap. Up to this, it is within 4e-5.
inline constexpr double kMaxTunedCap = 100;

// The tuned path, for bfloat16 on Hopper. See Note [Exponentials from the accumulators].
struct HopperKernels {
  static constexpr float kLogitUnit = 0.693147181F;  // See Note [Logits in base 2].

  // Returns whether the current device runs these kernels.
  static bool available();

  // Does what the product and `run_rows` do. The chunk must have `grads`.
  static void run(const Batch<float>& batch, const Chunk& chunk, const Matrix& weight);

  // Does what the product, `run_rows` and `sum_columns` do. Between the chunks of `queries`,
  // `key_states` holds kStateBytes for each pair.
  static constexpr int kStateBytes = 16;
  static void sum_pairs(const Batch<float>& batch, const Chunk& chunk, const Matrix& queries,
                        const Matrix& keys, void* key_states);

  // Does what the product and the general path's `write_pair_grads` do.
  static void write_pair_grads(const Batch<float>& batch, const Chunk& chunk, const Matrix& keys,
                               const PairGrads<float>& grads);
};

}  // namespace lossops::linear
