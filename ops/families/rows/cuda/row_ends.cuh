// What every row kernel does before and after it goes along a row.
#pragma once

#include "ops/cuda/launch.cuh"
#include "ops/families/rows/contract.h"
#include "ops/families/rows/cuda/tuning.h"

namespace lossops::cuda {

template <class Program>
using RowOf = RowPointers<Program::kInputs, Program::kGrads>;

// Keeps the rounding error of a thread's running sum under 1e-5, even if its terms are all equal.
inline constexpr int kMaxTilesInASum = 512;

// A row's label is a column, or one of these.
inline constexpr int64_t kIgnored = -1;
inline constexpr int64_t kNoLabel = -2;

// This only loads the labels, so that a kernel can start early and check them later.
template <class Program, int kRows>
LOSSOPS_INLINE Array<int64_t, kRows> fetch_labels(const KernelArgs& args, const char* at) {
  Array<int64_t, kRows> labels;
  const auto fetch_each = [&](auto fetch) {
    LOSSOPS_UNROLL
    for (int row = 0; row < kRows; ++row) {
      labels[row] = fetch(at + row * args.target.strides[0]);
    }
  };
  if (Program::kLabelled && args.target.type == Type::i64) {
    fetch_each([](const char* label) { return read<int64_t>(label); });
  } else if (Program::kLabelled && args.target.data != nullptr) {
    visit_integer_type(args.target.type, [&]<class T>() {
      fetch_each([](const char* label) { return static_cast<int64_t>(read<T>(label)); });
    });
  } else {
    fetch_each([](const char* /*label*/) { return kNoLabel; });
  }
  return labels;
}

template <class Program>
LOSSOPS_INLINE int64_t check_label(const KernelArgs& args, const Program& program, int64_t label) {
  if constexpr (Program::kLabelled) {
    if (has_weight(args, label)) {
      return label;
    }
    if (args.target.data != nullptr) {
      if (label != args.ignore_index) {
        reject_index({program.name(), "target", "ignore_index"}, label, args.cols);
      }
      return kIgnored;
    }
  }
  return kNoLabel;
}

template <class Real>
LOSSOPS_INLINE Real class_weight(const KernelArgs& args, int64_t label) {
  const Operand& weights = args.class_weight;
  return weights.data == nullptr
             ? 1
             : load_rare<Real>(weights.data + label * weights.col_stride, weights.type);
}

// `pick` reads the first input in a column.
template <class Real, class Program, class Label, class Pick>
LOSSOPS_INLINE RowTarget<Real> row_target(const KernelArgs& args, const char* at, Label label,
                                          Pick pick) {
  if constexpr (Program::kLabelled) {
    if (label < 0) {
      return {0, -INFINITY};
    }
    return {class_weight<Real>(args, label), pick(label)};
  } else {
    return {load<Real>(args.target, at), 0};
  }
}

template <class Real, class Program>
LOSSOPS_INLINE void record_term(const KernelArgs& args, char* at, Real term, Real scale) {
  if (args.losses.data != nullptr) {
    store(at, args.losses.type, Program::kScalesLosses ? mul_no_nan(term, scale) : term);
  }
}

// Writes a row's results in the vectorized kernels whose threads have rows of their own. `row`
// counts from `start`.
template <class Pointers, class Result>
LOSSOPS_INLINE void record_row(const KernelArgs& args, const Pointers& start, int row, int label,
                               const Result& result, const RowTarget<float>& target,
                               Array<float, 2>& sums) {
  const float term = label == kIgnored ? 0 : result.term;
  sums[0] += term;
  sums[1] += target.value;
  if (args.losses.data == nullptr && args.stats.data == nullptr) {
    return;
  }
  if (args.losses.data != nullptr) {
    write(start.losses + row * args.losses.strides[0], term);
  }
  if (args.stats.data != nullptr) {
    write(start.stats + row * args.stats.strides[0], result.stats);
  }
}

template <class Real>
LOSSOPS_INLINE Real row_scale(const KernelArgs& args, const char* grad_output, Real scale) {
  return args.grad_output.data == nullptr ? scale : load<Real>(grad_output, args.grad_output.type);
}

}  // namespace lossops::cuda
