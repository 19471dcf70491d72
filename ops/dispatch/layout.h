// Turns tensors into what kernels take: scalars, views, and the operands of a loop.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <array>

#include "ops/kernel/view.h"

namespace lossops {

// The tensor must have one element.
ScalarRef scalar_ref_of(const at::Tensor& tensor);

template <int kDims>
TensorView<kDims> view_of(const at::Tensor& tensor) {
  TensorView<kDims> view;
  if (tensor.defined()) {
    std::ranges::copy(tensor.sizes(), view.sizes);
  }
  if (tensor.defined() && tensor.numel() > 0) {
    const ScalarRef first = scalar_ref_of(tensor);
    view.data = first.data;
    view.type = first.type;
    view.bytes = static_cast<uint8_t>(tensor.element_size());
    for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
      view.strides[dim] = tensor.size(dim) == 1 ? 0 : tensor.stride(dim) * view.bytes;
    }
  }
  return view;
}

// The tensors behind the operands of KernelArgs. They may be a call's own, or scratch. Any may be
// undefined.
struct LoopTensors {
  // These broadcast to the loop's shape.
  std::array<at::Tensor, kMaxInputs> inputs{};
  std::array<at::Tensor, kMaxGrads> grads{};
  // These lack the column dimension, if the loop has one. A row's stats are then in a last
  // dimension, and contiguous.
  at::Tensor losses{};
  at::Tensor grad_output{};
  at::Tensor stats{};
  at::Tensor target{};
  // This has only the column dimension.
  at::Tensor class_weight{};
};

// Returns the loop over `shape`, in as few dimensions as the strides allow. Rows run along
// `column_dim` or, for a pointwise kernel, which has none, along whichever is innermost in memory.
KernelArgs args_of(const LoopTensors& tensors, c10::IntArrayRef shape, int64_t column_dim = -1);

}  // namespace lossops
