// Each running transform may wrap a tensor once more. The headers that would unwrap those levels
// need a library that torch does not ship, so an operator visits them by way of the dispatcher.
#include "ops/dispatch/transforms.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/functorch/BatchedTensorImpl.h>
#include <torch/library.h>

#include <algorithm>

namespace lossops {
namespace {

// What is found at some level of a tensor.
enum LevelBits : uint8_t { kRequiresGrad = 1, kNeedsComposite = 2 };

int64_t own_bits(const at::Tensor& tensor) {
  return (tensor.requires_grad() ? kRequiresGrad : 0) | (has_tangent(tensor) ? kNeedsComposite : 0);
}

int64_t visit_levels(const at::Tensor& tensor) {
  static const auto op = c10::Dispatcher::singleton()
                             .findSchemaOrThrow("lossops::_visit_levels", "")
                             .typed<int64_t(const at::Tensor&)>();
  return op.call(tensor);
}

int64_t visit_autograd_level(const at::Tensor& tensor) {
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return own_bits(tensor) | visit_levels(tensor);
}

int64_t visit_vmap_level(const at::Tensor& tensor) {
  const c10::impl::ExcludeDispatchKeyGuard below_vmap(c10::DispatchKey::FuncTorchBatched);
  return kNeedsComposite | visit_levels(at::functorch::unsafeGetBatchedImpl(tensor)->value());
}

int64_t visit_last_level(const at::Tensor& tensor) {
  return is_plain(tensor) ? 0 : kNeedsComposite;
}

// A subclass or a tracer must not see the operator, so what lies below it stays unknown.
int64_t visit_opaque_level(const at::Tensor& /*tensor*/) { return kNeedsComposite | kRequiresGrad; }

int64_t bits_of(const at::Tensor& tensor) {
  if (!tensor.defined()) {
    return 0;
  }
  return is_transformed(tensor) ? visit_levels(tensor)
                                : own_bits(tensor) | visit_last_level(tensor);
}

}  // namespace

TORCH_LIBRARY_FRAGMENT(lossops, library) {
  using c10::DispatchKey;
  library.def("_visit_levels(Tensor tensor) -> int");
  library.impl("_visit_levels", DispatchKey::Autograd, visit_autograd_level);
  library.impl("_visit_levels", DispatchKey::FuncTorchBatched, visit_vmap_level);
  library.impl("_visit_levels", DispatchKey::CompositeExplicitAutograd, visit_last_level);
  for (const DispatchKey key :
       {DispatchKey::Python, DispatchKey::PreDispatch, DispatchKey::Functionalize,
        DispatchKey::Tracer, DispatchKey::Batched}) {
    library.impl("_visit_levels", key, visit_opaque_level);
  }
}

bool is_plain(const at::Tensor& tensor) {
  return !tensor.defined() ||
         (!at::isTensorSubclassLike(tensor) && !tensor.is_neg() && !tensor._is_zerotensor());
}

bool has_tangent(const at::Tensor& tensor) {
  return tensor.defined() && tensor._fw_grad(/*level=*/0).defined();
}

bool is_transformed(const at::Tensor& tensor) {
  return tensor.key_set().has_any(
      c10::DispatchKeySet({c10::DispatchKey::Batched, c10::DispatchKey::FuncTorchBatched,
                           c10::DispatchKey::FuncTorchGradWrapper}));
}

bool requires_grad_at_any_level(const at::Tensor& tensor) {
  return (bits_of(tensor) & kRequiresGrad) != 0;
}

bool needs_only_reverse_mode(c10::ArrayRef<c10::IValue> values) {
  return std::ranges::none_of(values, [](const c10::IValue& value) {
    return value.isTensor() && (bits_of(value.toTensor()) & kNeedsComposite) != 0;
  });
}

}  // namespace lossops
