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
};

// A stat that forward does not save has this size. With 0 or 1, torch.export would guard on it.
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

// Note [The memory bound]
// Beside the gradients, a step may take 4,096 rows of G in half precision, the weight's sums in
// float32, 12 bytes for each element of x, and 128 MB. G also gets what the other uses leave of the
// last two, as each further chunk costs launches, and a read and a write of the weight's sums.
template <class Size>
Size rows_within_bound(const Size& input_elements, int64_t spare_bytes_each, const Size& classes) {
  constexpr int64_t kBaseRows = 4096;
  constexpr int64_t kSpareBytes = 96'000'000;  // The rest is left to cuBLAS and the rows' results.
  return (input_elements * spare_bytes_each + kSpareBytes) / (max_pitch(classes) * 2) + kBaseRows;
}

// Forward needs 4 of the 12 bytes for the input's sums, and about 1 for a chunk's scaled x.
inline constexpr int64_t kSpareBytesInForward = 7;
// Backward needs 4 for those sums, and up to 4 for x in float32.
inline constexpr int64_t kSpareBytesInBackward = 4;

}  // namespace lossops::linear
