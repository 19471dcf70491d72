// What forward leaves for backward.
//
// Note [Three products]
// A step needs x W^T, and then G W and G^T x, where G is the gradient with respect to x W^T.
// Backward must not compute G again, and G is usually too large to keep. So forward does one of two
// things:
//
// - If G fits the memory bound, forward saves it, and backward runs the other two products.
// - If not, forward runs them for each chunk of rows, for an upstream gradient of 1, and backward
//   scales the sums. Rows with upstream gradients of their own allow that only for the input's
//   gradient, so the weight's then costs a fourth product.
#pragma once

#include <cstdint>

namespace lossops::linear {

// These are the positions in Plan::stats. Each stat is flat.
enum StatIndex : uint8_t {
  kRowScales,     // See Batch::row_scales.
  kProductGrads,  // G
  kInputSums,     // G W
  kWeightSums,    // G^T x
  kBiasSums,      // G^T 1
  kScaleGrads,    // See Batch::scale_grads.
  kPairSums,      // See Batch::pair_sums.
  kInputShift,    // Smoothing adds this to each row of G W.
};

// G or a sum that forward does not save has this size. With 0 or 1, torch.export would guard on it.
inline constexpr int64_t kPlaceholderSize = 2;

// The bias is the weight of an input of ones. That input has this many columns, as cuBLAS needs.
inline constexpr int64_t kBiasColumns = 8;

// A row of G starts at a multiple of at most this many elements, which fill a cache line.
inline constexpr int64_t kLineElements = 64;

template <class Size>
Size max_pitch(const Size& classes) {
  return classes + kLineElements;
}

// With a bias, the weight's sums have room for the bias's, so that one product can read G for both.
template <class Size>
Size weight_columns(const Size& width, bool has_bias) {
  return width + (has_bias ? kBiasColumns : 0);
}

}  // namespace lossops::linear
