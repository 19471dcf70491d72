// What forward leaves for backward.
//
// Note [Three products]
// A step needs x W^T, and then G W and G^T x, where G is the gradient by x W^T. Backward must not
// compute G again, and G is usually too large to keep. So forward does one of two things:
//
// - If G fits the memory bound, forward saves it, and backward runs the other two products.
// - If not, forward runs them for each chunk of rows, for an upstream gradient of 1, and backward
//   scales the sums. Rows with upstream gradients of their own allow that only for the input's
//   gradient, so the weight's then costs a fourth product.
#pragma once

#include <cstdint>

namespace lossops::linear {

// These are the positions in Plan::stats. Each stat is flat, and empty if forward goes the other
// way.
enum StatIndex : uint8_t { kRowScales, kProductGrads, kInputSums, kWeightSums, kBiasSums };

// The bias is the weight of an input of ones. That input has this many columns, as cuBLAS needs.
inline constexpr int64_t kBiasColumns = 8;

// A wide row of G starts at a multiple of this many elements, which is a cache line.
inline constexpr int64_t kWideRowAlignment = 64;

// By default a chunk has this many rows, and then as many more as hold kSpareLogits logits.
inline constexpr int64_t kChunkRows = 4096;
inline constexpr int64_t kSpareLogits = 1 << 24;

}  // namespace lossops::linear
