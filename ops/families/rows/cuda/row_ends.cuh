// What every row kernel does before and after it goes along a row.
#pragma once

#include "ops/cuda/totals.cuh"
#include "ops/families/rows/contract.h"

namespace lossops::cuda {

template <class Program>
using RowOf = Row<Program::kInputs, Program::kGrads>;

// Keeps the rounding error of a thread's running sum under 1e-5, even if its terms are all equal.
inline constexpr int kMaxTilesInASum = 512;

// A row's label is a column, or one of these.
inline constexpr int64_t kIgnored = -1;
inline constexpr int64_t kNoLabel = -2;

// The load alone, so that a kernel can start it early.
template <class Program, int kRows>
LOSSOPS_INLINE Values<int64_t, kRows> fetch_labels(const Work& work, const char* at) {
  Values<int64_t, kRows> labels;
  const auto fetch_each = [&](auto fetch) {
    LOSSOPS_UNROLL
    for (int row = 0; row < kRows; ++row) {
      labels[row] = fetch(at + row * work.target.strides[0]);
    }
  };
  if (Program::kLabelled && work.target.type == Type::i64) {
    fetch_each([](const char* label) { return read<int64_t>(label); });
  } else if (Program::kLabelled && work.target.data != nullptr) {
    visit_integer_type(work.target.type, [&]<class T>() {
      fetch_each([](const char* label) { return static_cast<int64_t>(read<T>(label)); });
    });
  } else {
    fetch_each([](const char* /*label*/) { return kNoLabel; });
  }
  return labels;
}

template <class Program>
LOSSOPS_INLINE int64_t check_label(const Work& work, int64_t label) {
  if constexpr (Program::kLabelled) {
    if (has_weight(work, label)) {
      return label;
    }
    if (work.target.data != nullptr) {
      if (label != work.ignore_index) {
        reject_index({Program::kName, "target", "ignore_index"}, label, work.width);
      }
      return kIgnored;
    }
  }
  return kNoLabel;
}

template <class Real>
LOSSOPS_INLINE Real class_weight(const Work& work, int64_t label) {
  const Operand& weights = work.class_weight;
  return weights.data == nullptr
             ? 1
             : load_rare<Real>(weights.data + label * weights.step, weights.type);
}

// `pick` reads the first input in a column.
template <class Real, class Program, class Label, class Pick>
LOSSOPS_INLINE RowTarget<Real> row_target(const Work& work, const char* at, Label label,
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

// For the packed kernels whose threads have rows of their own. `row` counts from `start`.
template <class Place, class Result>
LOSSOPS_INLINE void record_row(const Work& work, const Place& start, int row, int label,
                               const Result& result, const RowTarget<float>& target,
                               Values<float, 2>& sums) {
  const float term = label == kIgnored ? 0 : result.term;
  sums[0] += term;
  sums[1] += target.value;
  if (work.terms.data == nullptr && work.notes.data == nullptr) {
    return;
  }
  if (work.terms.data != nullptr) {
    write(start.terms + row * work.terms.strides[0], term);
  }
  if (work.notes.data != nullptr) {
    write(start.notes + row * work.notes.strides[0], result.notes);
  }
}

template <class Real>
LOSSOPS_INLINE Real row_scale(const Work& work, const char* upstream, Real scale) {
  return work.upstream.data == nullptr ? scale : load<Real>(upstream, work.upstream.type);
}

}  // namespace lossops::cuda
