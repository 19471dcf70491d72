// How a kernel sees a tensor whose single elements it visits. KernelArgs describes loops instead.
#pragma once

#include "ops/kernel/args.h"

namespace lossops {

// A tensor of up to `kDims` dimensions, of any type and strides.
template <int kDims>
struct TensorView {
  char* data = nullptr;  // This is null if the tensor is absent or empty.
  int64_t sizes[kDims] = {};
  int64_t strides[kDims] = {};  // Strides are in bytes, and 0 where the size is 1.
  Type type = Type::f32;
  uint8_t bytes = 4;  // An element has this many bytes.

  // Indices that are left out are 0.
  template <class... Indices>
  [[nodiscard]] LOSSOPS_ANYWHERE char* address(Indices... indices) const {
    static_assert(sizeof...(indices) <= kDims);
    int64_t offset = 0;
    int dim = 0;
    ((offset += static_cast<int64_t>(indices) * strides[dim++]), ...);
    return data + offset;
  }

  // Every element of an absent tensor reads as 1.
  template <class... Indices>
  [[nodiscard]] LOSSOPS_ANYWHERE ScalarRef at(Indices... indices) const {
    return {address(indices...), type};
  }

  // Returns the operand whose rows and columns are the last two dimensions.
  [[nodiscard]] LOSSOPS_ANYWHERE Operand operand() const {
    return {data, strides[kDims - 1], {strides[kDims - 2]}, 0, type, bytes};
  }

  [[nodiscard]] LOSSOPS_ANYWHERE int64_t rows() const { return sizes[kDims - 2]; }
  [[nodiscard]] LOSSOPS_ANYWHERE int64_t columns() const { return sizes[kDims - 1]; }

  // Returns whether every row consists of whole packs of `width` elements, aligned to 16 bytes.
  [[nodiscard]] LOSSOPS_ANYWHERE bool has_packs_of(int width) const {
    return columns() % width == 0 && strides[kDims - 1] == bytes &&
           (reinterpret_cast<int64_t>(data) | strides[kDims - 2]) % 16 == 0;
  }
};

using Matrix = TensorView<2>;

[[nodiscard]] LOSSOPS_ANYWHERE Matrix transposed(const Matrix& m) {
  return {m.data, {m.columns(), m.rows()}, {m.strides[1], m.strides[0]}, m.type, m.bytes};
}

[[nodiscard]] LOSSOPS_ANYWHERE Matrix slice_rows(Matrix matrix, int64_t first, int64_t count) {
  matrix.data = matrix.address(first);
  matrix.sizes[0] = count;
  return matrix;
}

}  // namespace lossops
