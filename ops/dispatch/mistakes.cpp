#include "ops/dispatch/mistakes.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/anomaly_mode.h>
#include <torch/library.h>

#include <algorithm>
#include <atomic>
#include <limits>

#include "ops/dispatch/transforms.h"

#ifdef LOSSOPS_WITH_CUDA
#include <c10/cuda/CUDAFunctions.h>

#include "ops/cuda/runtime.h"

// This is the static variable in c10::cuda::warning_state(). That function is inline, so a call to
// it would give this library, which exports nothing of torch's, a copy that torch never sets. It
// is weak because the prebuilt library also runs under a CPU-only torch, which lacks it.
[[gnu::weak]] extern c10::cuda::WarningState torch_warning_state asm(
    "_ZZN3c104cuda13warning_stateEvE14warning_state_");
#endif

namespace lossops {
namespace {

template <class Predicate>
bool all_tensors(const Call& call, Predicate predicate) {
  return std::ranges::all_of(call.values(), [&](const c10::IValue& value) {
    return !value.isTensor() || predicate(value.toTensor());
  });
}

bool may_wait_for([[maybe_unused]] at::Device device) {
#ifdef LOSSOPS_WITH_CUDA
  if (&torch_warning_state == nullptr) {
    return true;
  }
  return torch_warning_state.get_sync_debug_mode() == c10::cuda::SyncDebugMode::L_DISABLED &&
         !(device.is_cuda() && cuda::capture_id(device.index()) != 0);
#else
  return true;
#endif
}

void warn_through_c10(std::string_view message) { TORCH_WARN(message); }

}  // namespace

// In torch 2.11, a TORCH_WARN under torch.ops only goes to stderr. So warnings go through this
// operator, for which the Python package registers a kernel that raises a UserWarning.
TORCH_LIBRARY_FRAGMENT(lossops, library) {
  library.def("_warn(str message) -> ()");
  library.impl("_warn", c10::DispatchKey::CompositeExplicitAutograd, warn_through_c10);
}

void MistakeChecker::check(const Call& call, at::Device device) const {
  // A trace has no values, and a look at its sizes could fix them. Its graph is checked as it runs.
  const auto has_sizes = [](const Tensor& tensor) {
    return !tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides();
  };
  if (device.is_meta()) {
    return;
  }
  if (checks_.shapes != nullptr && all_tensors(call, has_sizes)) {
    checks_.shapes(call);
  }
  const std::atomic_ref has_checked(has_checked_values_);
  if (checks_.values != nullptr && (!has_checked || torch::autograd::AnomalyMode::is_enabled()) &&
      all_tensors(call, is_plain) && may_wait_for(device)) {
    has_checked = true;
    call.check_memory();
    checks_.values(call);
  }
}

void warn(const Call& call, const std::string& message) {
  static const auto op = c10::Dispatcher::singleton().findSchemaOrThrow("lossops::_warn", "");
  torch::jit::Stack stack{c10::str(call.prefix(), message)};
  // Going straight to the kernel keeps the warning out of traced graphs.
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
}

ValueRange::ValueRange(const Tensor& tensor)
    : min(std::numeric_limits<double>::quiet_NaN()), max(min) {
  if (tensor.defined() && tensor.numel() > 0) {
    // ATen reduces no unsigned type but uint8. Unlike aminmax, amin and amax copy no strided
    // tensor.
    const bool reducible = !c10::isBarebonesUnsignedType(tensor.scalar_type());
    const Tensor values = reducible ? tensor.detach() : tensor.to(at::kFloat);
    min = values.amin().item<double>();
    max = values.amax().item<double>();
  }
}

bool ValueRange::leaves_unit_interval() const {
  constexpr double kRounding = 0.01;  // Mixing or resizing in bfloat16 can overshoot by this.
  return min < -kRounding || max > 1 + kRounding;
}

void warn_of_zeros_for_signs(const Call& call, TensorArg target, const char* remedy) {
  if (!call.has(target) || call.tensor(target).scalar_type() == at::kBool) {
    return;
  }
  if (const ValueRange range(call.tensor(target));
      range.min == 0 && (range.max <= 1 || range.max == 255)) {
    warn(call, c10::str(call.name(target),
                        " has zeros and no -1, so it seems to hold labels of 0 and 1. "
                        "This loss takes 1 and -1, and a 0 does not count as -1. ",
                        remedy));
  }
}

void warn_of_byte_mask(const Call& call, TensorArg mask) {
  if (ValueRange(call.tensor(mask)).max == 255) {
    warn(call, c10::str(call.name(mask),
                        " holds 255, as a mask from an image file does, and 255 does not count "
                        "as 1. If it is a mask, pass ",
                        call.name(mask), ".bool()."));
  }
}

}  // namespace lossops
