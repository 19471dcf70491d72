// The first products of the tuned path, whose epilogues turn logits into their exponentials.
//
// Note [Exponentials from the accumulators]
// Away from the label's column, a row of G is a multiple of E = exp(logit - offset). bfloat16 has
// float32's range, so the offset need not be the row's largest logit: the label's will do, and that
// takes one dot product. So E is written straight from the float32 accumulators, and no logit is
// ever stored or rounded. The multiple becomes the row's scale, which goes on the small operands of
// the other two products, and nothing but they reads E.
//
// Where a row's largest logit turns out to be far from its offset, the product runs again with that
// as the offset. The host always launches both runs, and the second usually returns at once.
//
// Note [Logits in base 2]
// The epilogues are bound by their instructions, and the GPU's exponential is a power of 2. So here
// a logit or an offset is log2(e) times its usual value, which spares a product for each
// exponential.
#pragma once

#include "ops/cuda/hopper/tile_shape.h"
#include "ops/families/linear/row_scale.cuh"

namespace lossops::linear::hopper {

using namespace cuda::hopper;

inline constexpr float kMaxGap = kMaxOffsetError * kLog2E;

// Returns the transform to logits in base 2.
LOSSOPS_INLINE LogitTransform in_base_two(LogitTransform transform) {
  (transform.capped ? transform.cap : transform.scale).f32 *= kLog2E;
  transform.inverse_cap.f32 *= HopperKernels::kLogitUnit;
  return transform;
}

// A float as an integer of the same order, which atomicMax takes. The function is its own inverse.
LOSSOPS_INLINE int flip_if_negative(int bits) { return bits < 0 ? bits ^ INT32_MAX : bits; }

struct RowState {
  float offset;  // An ignored row has +inf, which makes its E zero.
  int label;     // An ignored row has -1.
  // The product writes these two.
  float label_logit;
  int ordered_max;

  // Returns the largest logit but the label's.
  [[nodiscard]] LOSSOPS_INLINE float max() const {
    return __int_as_float(flip_if_negative(ordered_max));
  }

  static LOSSOPS_INLINE int ordered(float logit) { return flip_if_negative(__float_as_int(logit)); }
};

static_assert(sizeof(RowState) == HopperKernels::kStateBytes);

// A sum for each row of a chunk and each of its tiles, as [rows, tiles]. It is null if not needed.
struct TileSums {
  float* sums;
  int tiles;
};

// The sums of 2^(logit - offset) along the columns of a chunk. Each warp of each row of tiles
// writes one part of them.
inline constexpr int kPartsPerTile = 4;

struct ColumnSums {
  // A column's offset is guessed and corrected as a row's is. Its maximum is kept only if that is
  // far above the offset.
  RowState* states;
  float* sums;  // This is [parts, pitch].
  int parts;
  int pitch;
};

// What the epilogue reads and writes beside E, for the rows of one chunk.
struct ExpSums {
  RowState* states;
  TileSums exps;
  TileSums exp_gaps;  // These are the sums of E * (logit - offset).
  ColumnSums columns;
};

// Writes E into `chunk.grads`, with zeros for the labels. It does nothing if `condition` is given
// and points to 0.
void exp_product(const Batch<float>& batch, const Chunk& chunk, const Matrix& weight,
                 const ExpSums& sums, const int* condition);

// Does the same, but sums the columns too, and stores no E.
void pair_sums_product(const Batch<float>& batch, const Chunk& chunk, const Matrix& keys,
                       const ExpSums& sums, const int* condition);

// Writes the symmetric loss's G with zeros on the diagonal, and the sums of G times the logits.
void pair_grads_product(const Batch<float>& batch, const Chunk& chunk, const Matrix& keys,
                        const PairGrads<float>& grads, const TileSums& weighted_logits);

}  // namespace lossops::linear::hopper
