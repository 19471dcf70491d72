// The way from an invocation to the kernels of its device.
#pragma once

#include <c10/util/FunctionRef.h>

#include "ops/cpu/runtime.h"
#include "ops/dispatch/cuda/takes.h"
#include "ops/dispatch/definition.h"
#include "ops/dispatch/layout.h"

namespace lossops {

// Throws unless this build has kernels for the device.
void check_backend(const Call& call, at::Device device);

// Calls `visit` with the back end for a device that has passed that check.
template <class Visit>
void on_backend([[maybe_unused]] at::Device device, Visit visit) {
#ifdef LOSSOPS_WITH_CUDA
  if (cuda::takes(device.type())) {
    return visit.template operator()<Backend::cuda>();
  }
#endif
#ifdef LOSSOPS_X86_KERNELS
  if (cpu::best_backend() == Backend::avx512) {
    return visit.template operator()<Backend::avx512>();
  }
  if (cpu::best_backend() == Backend::avx2) {
    return visit.template operator()<Backend::avx2>();
  }
#endif
  visit.template operator()<Backend::portable>();
}

// Returns the flags that give one of the outputs, or its share of the gradients.
KernelFlags flags_of(const Invocation& invocation, int output = 0);

// One pass must know its divisor before it writes a gradient. If the weights give the divisor, this
// has `weigh` sum them, and makes it known to `flags`. Nothing overlaps that pass, so it shows
// where the targets are a large part of the bytes.
void find_divisor_first(KernelFlags& flags, c10::function_ref<void(const KernelFlags&)> weigh);

// These return the first output or its gradient, or an undefined tensor if that output is reduced.
const Tensor& losses_of(const Invocation& invocation);
const Tensor& grad_losses_of(const Invocation& invocation);

// Returns the tensors of the loop that takes `inputs` and gives the first output.
LoopTensors loop_tensors_of(const Invocation& invocation, TensorArgs inputs);

inline c10::IntArrayRef concrete(const Shape& shape) { return c10::asIntArrayRefUnchecked(shape); }

}  // namespace lossops
