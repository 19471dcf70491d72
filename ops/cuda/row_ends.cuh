// What every row kernel does before and after it goes along a row.
#pragma once

#include <cassert>
#include <cstdio>

#include "ops/cuda/totals.cuh"
#include "ops/families/row_program.h"

namespace lossops::cuda {

template <class Program>
using RowOf = Row<Program::kInputs, Program::kGrads>;

// A row's label is a column, or one of these.
inline constexpr int64_t kIgnored = -1;
inline constexpr int64_t kNoLabel = -2;

// Stops the kernel, as PyTorch does. `assert` would vanish under NDEBUG.
static __device__ __noinline__ void reject_label(const char* name, int64_t label, int64_t classes) {
  printf("lossops::%s: expected target to be in [0, %lld) or ignore_index, but got %lld\n", name,
         static_cast<long long>(classes), static_cast<long long>(label));
  __assert_fail("lossops: target out of range", __FILE_NAME__, __LINE__, name);
}

// The load alone, so that a kernel can start it early.
template <class Program>
LOSSOPS_INLINE int64_t fetch_label(const Work& work, const char* at) {
  return Program::kLabelled && work.target.data != nullptr ? label_at(work.target, at) : kNoLabel;
}

template <class Program>
LOSSOPS_INLINE int64_t check_label(const Work& work, int64_t label) {
  if constexpr (Program::kLabelled) {
    if (work.target.data != nullptr) {
      if (label == work.ignore_index) {
        return kIgnored;
      }
      if (static_cast<uint64_t>(label) >= static_cast<uint64_t>(work.width)) {
        reject_label(Program::kName, label, work.width);
        return kIgnored;
      }
    }
  }
  return label;
}

template <class Real>
LOSSOPS_INLINE Real class_weight(const Work& work, int64_t label) {
  return load<Real>(work.class_weight, work.class_weight.data + label * work.class_weight.step);
}

// `pick` reads the first input in a column.
template <class Real, class Program, class Pick>
LOSSOPS_INLINE RowTarget<Real> row_target(const Work& work, const char* at, int64_t label,
                                          Pick pick) {
  if constexpr (Program::kLabelled) {
    if (label < 0) {
      return {0, -INFINITY};
    }
    return {class_weight<Real>(work, label), pick(label)};
  } else {
    return {load<Real>(work.target, at), 0};
  }
}

template <class Real, class Program>
LOSSOPS_INLINE void record_term(const Work& work, char* at, Real term, Real scale) {
  if (work.terms.data != nullptr) {
    store(at, work.terms.type, Program::kScalesTerms ? times(term, scale) : term);
  }
}

template <class Real>
LOSSOPS_INLINE Real row_scale(const Work& work, const char* upstream, Real scale) {
  return work.upstream.data == nullptr ? scale : load<Real>(upstream, work.upstream.type);
}

}  // namespace lossops::cuda
