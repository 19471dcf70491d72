// Turns tensors into a kernel's operands, in as few dimensions as their strides allow.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>

#include "ops/kernel/args.h"

namespace lossops {

Type type_of(const at::Tensor& tensor);

// The tensor must have one element.
ScalarRef scalar_ref_of(const at::Tensor& tensor);

class Layout {
 public:
  // `shape` is what all operands broadcast to. Rows run along `column_dim` or, for a pointwise
  // kernel, which has none, along whichever dimension is innermost in memory.
  Layout(KernelArgs& args, c10::IntArrayRef shape, int64_t column_dim = -1);

  // Each leaves the operand absent if the tensor is undefined. The first operand to tell two
  // dimensions apart decides their order.
  void bind(Operand& operand, const at::Tensor& tensor);
  // This tensor lacks the column dimension.
  void bind_by_row(Operand& operand, const at::Tensor& tensor);
  // This tensor has only the column dimension.
  void bind_by_column(Operand& operand, const at::Tensor& tensor);
  // This tensor has the rows' dimensions, and then one for a row's stats.
  void bind_stats(Operand& operand, const at::Tensor& tensor);

  // Writes the sizes and strides into the kernel's arguments.
  void finish();

 private:
  using Strides = std::array<int64_t, kMaxDims>;
  using Dims = c10::SmallVector<int, kMaxDims>;

  struct Bound {
    Operand* operand;
    Strides strides;  // These are in bytes.
  };

  Strides& add(Operand& operand, const at::Tensor& tensor);
  void align(Strides& strides, const at::Tensor& tensor, int64_t dims, int64_t skipped_dim) const;
  [[nodiscard]] bool lies_inside(int dim, int other) const;
  Dims merged_dims();

  KernelArgs& args_;
  Strides shape_{};
  int dims_;
  int column_dim_;
  c10::SmallVector<Bound, kMaxInputs + kMaxGrads + 4> bound_;
};

}  // namespace lossops
