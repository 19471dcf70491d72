// What the kernels of the linear family are told, and which there are. pipeline.h runs them.
#pragma once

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
  bool gives_log_probs;  // The operator is linear_log_probs, and has no use for `objective`.
  const int64_t* labels;
  int64_t ignore_index;
  // These are indexed by class, and aligned for vector loads. Each is null if it is absent.
  const Real* bias;
  const Real* class_weight;
  // The tuned path takes each row's sum of x W^T + bias from here, if it smooths.
  const Real* product_sums = nullptr;

  // The results follow. Each is null if it is not wanted.
  Real* losses = nullptr;  // linear_log_probs has its first output here.
  // Each row has its loss and its share of the divisor here.
  Array<double, 2>* weighted_losses = nullptr;
  Real* entropy = nullptr;
  Real* logsumexp = nullptr;
  bool* is_top1 = nullptr;
  Real* max = nullptr;  // See Note [Shards of the classes].

  // Each row has the upstream gradients of its log-probability, entropy and logsumexp here.
  // Without them, the first output has a gradient of 1.
  const Array<Real, 3>* grad_outputs = nullptr;
  // A row's gradient is this times its row of Chunk::grads. It is 0 if the row is ignored.
  Real* row_scales = nullptr;
  const Real* grad_unit = nullptr;  // Chunk::grads is in this unit. See Note [Float16's range].

  // Returns -1 if the row is ignored.
  template <class Memory>
  [[nodiscard]] LOSSOPS_INLINE int checked_label(int64_t row) const {
    const int64_t label = labels[row];
    if (label != ignore_index && (label < 0 || label >= classes)) {
      const char* name = gives_log_probs ? "linear_log_probs" : "linear_cross_entropy";
      Memory::reject({name, "target", "ignore_index"}, label, classes);
    }
    return label == ignore_index ? -1 : static_cast<int>(label);
  }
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

// cpu.cpp and cuda.cu define these, for float and double.
template <Backend kBackendTag, class Real>
struct Kernels {
  // Turns a chunk of products into its results and gradients.
  static void run_rows(const Batch<Real>& batch, const Chunk& chunk);
  static void scale_rows(const Scaling<Real>& scaling);
};

// The tuned path reads whole tiles of the bias, which must be followed by this many elements.
inline constexpr int kBiasPadding = 256;

// The tuned path's soft cap has an error in proportion to the cap. Up to this, it is within 4e-5.
inline constexpr double kMaxTunedCap = 100;

// The tuned path, for bfloat16 on Hopper. See Note [Exponentials from the accumulators].
struct HopperKernels {
  // Returns whether the current device runs these kernels.
  static bool available();

  // Does what the product and `run_rows` do. The chunk must have `grads`.
  static void run(const Batch<float>& batch, const Chunk& chunk, const Matrix& weight);
};

}  // namespace lossops::linear
