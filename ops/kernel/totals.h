// The two ends of a job, the same on every back end: the scale of its gradients, and its total.
// `Cells` reads and writes the device's memory, with static `get<Real>(cell)` and `put(cell, x)`,
// and reports an index out of range with `reject`.
#pragma once

#include "ops/kernel/work.h"

namespace lossops {

template <class Cells, class Real>
LOSSOPS_INLINE Real known_divisor(const Job& job) {
  const Real divisor = Cells::template get<Real>(job.divisor);
  return job.mean == Mean::known_or_one && divisor == 0 ? 1 : divisor;
}

// Applied before a gradient is rounded to half precision, or loss scaling could not save it.
template <class Cells, class Real>
LOSSOPS_INLINE Real gradient_scale(const Job& job) {
  return Cells::template get<Real>(job.upstream) / known_divisor<Cells, Real>(job);
}

// True if forward has already written the gradients that this backward would.
template <class Cells>
LOSSOPS_INLINE bool is_done(const Job& job) {
  if (!may_be_done(job)) {
    return false;
  }
  const double surprise = Cells::template get<double>(job.upstream) - job.expected;
  return surprise <= job.tolerance && -surprise <= job.tolerance;
}

template <class Cells>
LOSSOPS_INLINE void write_total(const Job& job, double terms, double weights) {
  double divisor = job.mean == Mean::weights_or_one && weights < 1 ? 1 : weights;
  if (!needs_weights(job.mean)) {
    divisor = known_divisor<Cells, double>(job);
  } else if (job.divisor.data != nullptr) {
    Cells::put(job.divisor, divisor);
  }
  if (job.total.data != nullptr) {
    Cells::put(job.total, terms / divisor);
  }
}

}  // namespace lossops
