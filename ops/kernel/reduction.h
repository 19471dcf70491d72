// What every back end does alike at a kernel's start and end: it finds the scale of the gradients,
// and writes the total. `Memory` reads and writes the device's memory, with static
// `get<Real>(scalar)` and `put(scalar, x)`, and reports a bad index or label with `reject`.
#pragma once

#include "ops/kernel/args.h"

namespace lossops {

template <class Memory, class Real>
LOSSOPS_INLINE Real known_divisor(const KernelFlags& flags) {
  const Real divisor = Memory::template get<Real>(flags.divisor);
  return flags.mean == Mean::known_or_one && divisor == 0 ? 1 : divisor;
}

// Kernels apply this scale before they round a gradient to half, or loss scaling could not save it.
template <class Memory, class Real>
LOSSOPS_INLINE Real gradient_scale(const KernelFlags& flags) {
  return Memory::template get<Real>(flags.grad_output) / known_divisor<Memory, Real>(flags);
}

// Returns whether forward has already written the gradients that this backward would.
template <class Memory>
LOSSOPS_INLINE bool is_done(const KernelFlags& flags) {
  if (!flags.confirms) {
    return false;
  }
  const double difference = Memory::template get<double>(flags.grad_output) - flags.expected_grad;
  return difference <= flags.tolerance && -difference <= flags.tolerance;
}

template <class Memory>
LOSSOPS_INLINE void write_total(const KernelFlags& flags, double losses, double weights) {
  double divisor = flags.mean == Mean::weights_or_one && weights < 1 ? 1 : weights;
  if (!needs_weights(flags.mean)) {
    divisor = known_divisor<Memory, double>(flags);
  } else if (flags.divisor.data != nullptr) {
    Memory::put(flags.divisor, divisor);
  }
  if (flags.total.data != nullptr) {
    Memory::put(flags.total, losses / divisor);
  }
}

}  // namespace lossops
