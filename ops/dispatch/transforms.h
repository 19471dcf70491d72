// What the glue must know of torch.func's transforms, and of tensors that wrap other tensors.
#pragma once

#include <ATen/FuncTorchTLS.h>
#include <ATen/core/Tensor.h>

#include <memory>

namespace lossops {

// Whether a kernel may read the tensor's memory with no dispatcher in between.
bool is_plain(const at::Tensor& tensor);

// Whether the tensor carries a tangent of forward mode.
bool has_tangent(const at::Tensor& tensor);

// Whether vmap, or torch.func.grad or its kin, has wrapped the tensor.
bool is_transformed(const at::Tensor& tensor);

// Whether the tensor, or one that it wraps, requires a gradient.
bool requires_grad_at_any_level(const at::Tensor& tensor);

// Whether the fused operators can serve these tensors at every level. They
// have derivatives for reverse mode, as in torch.func.grad and vjp, but no rule for vmap or jvp.
bool needs_only_reverse_mode(c10::ArrayRef<c10::IValue> values);

// Hides the running transforms. A C++ autograd::Function refuses to run under them, as its forward
// would have to be transformed too. One whose forward computes nothing needs no such care.
class HideTransformsGuard {
 public:
  HideTransformsGuard() : hidden_(std::move(at::functorch::functorchTLSAccessor())) {}
  ~HideTransformsGuard() { at::functorch::functorchTLSAccessor() = std::move(hidden_); }

  HideTransformsGuard(const HideTransformsGuard&) = delete;
  HideTransformsGuard& operator=(const HideTransformsGuard&) = delete;

 private:
  std::unique_ptr<at::functorch::FuncTorchTLSBase> hidden_;
};

}  // namespace lossops
