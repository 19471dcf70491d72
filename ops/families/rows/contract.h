// The contract between the row kernels and the families that run on them.
//
// A row program reduces each row to a State, turns that into the row's loss and a few stats, and
// gets the row's gradients from the stats. See the concept IsRowProgram.
//
// States with equal maxima merge by adding their sums, as in online softmax, so kernels may cut up
// a row as they like.
#pragma once

#include <limits>

#include "ops/kernel/args.h"
#include "ops/math/math.h"

namespace lossops {

// Up to this many columns, backward reduces a row again: saved stats would add too much to its few
// bytes.
inline constexpr int64_t kNarrowRow = 128;

struct RowProgram {
  static constexpr int kGrads = 0;
  static constexpr int kMaxima = 0;
  static constexpr int kStats = 0;
  static constexpr bool kLabelled = false;  // A row's target is a class label.
  static constexpr bool kMasked = false;    // A row whose target is 0 need not be read.
  // A loss may read its rows twice. The second program's State then starts with this many of the
  // stats that the first has written.
  static constexpr int kEarlierStats = 0;
  // Rows are usually a vocabulary wide, so CUDA builds only the kernel that takes any width.
  static constexpr bool kWideRows = false;
  // The rows' results are themselves gradients, so they are scaled.
  static constexpr bool kScalesLosses = false;
  static constexpr bool kAlwaysDouble = false;     // The program needs float64 for its accuracy.
  static constexpr bool kServesPairs = false;      // See PointwiseFormula.
  static constexpr bool kSpecializeDtypes = true;  // See PointwiseFormula.
};

template <class V, int kCount>
struct EarlierStats {
  Array<V, kCount> earlier;
};

template <class V>
struct EarlierStats<V, 0> {};

template <class V, class Program>
struct State : EarlierStats<V, Program::kEarlierStats> {
  Array<V, Program::kMaxima> maxima;
  Array<V, Program::kSums> sums;

  // The maxima start finite, so that a run of -inf never computes inf - inf.
  template <class Real>
  static LOSSOPS_INLINE State empty() {
    constexpr Real kLowest = std::numeric_limits<Real>::lowest();
    State state{};
    LOSSOPS_UNROLL
    for (V& row_max : state.maxima.items) {
      row_max = V(kLowest);
    }
    LOSSOPS_UNROLL
    for (V& sum : state.sums.items) {
      sum = V(0);
    }
    return state;
  }

  // Returns a state for summing some inputs apart. A long chain of additions loses accuracy, most
  // of all when its terms are equal.
  [[nodiscard]] LOSSOPS_INLINE State with_zero_sums() const {
    State part = *this;
    LOSSOPS_UNROLL
    for (V& sum : part.sums.items) {
      sum = V(-0.0);  // Adding -0, unlike adding 0, is optimised away.
    }
    return part;
  }

  // `part` must have the same maxima.
  LOSSOPS_INLINE void add_sums(const State& part) {
    LOSSOPS_UNROLL
    for (int i = 0; i < Program::kSums; ++i) {
      sums[i] = sums[i] + part.sums[i];
    }
  }
};

template <class V>
struct RowTarget {
  V value;   // This is the row's target or, if that is a label, its class weight.
  V picked;  // This is the first input in the label's column.
};

LOSSOPS_INLINE int64_t label_at(const Operand& target, const char* at) {
  return integer_at(at, target.type);
}

// A label out of range weighs nothing; the loss's own kernel, which follows, reports it.
LOSSOPS_INLINE bool has_weight(const KernelArgs& args, int64_t label) {
  return static_cast<uint64_t>(label) < static_cast<uint64_t>(args.cols) &&
         label != args.ignore_index;
}

template <class V, int kStats>
struct RowResult {
  V term;
  Array<V, kStats> stats;
};

template <class V, int kCount>
LOSSOPS_INLINE Array<V, kCount> max_of(Array<V, kCount> a, const Array<V, kCount>& b) {
  LOSSOPS_UNROLL
  for (int i = 0; i < kCount; ++i) {
    a[i] = max(a[i], b[i]);
  }
  return a;
}

template <class V, class Program>
LOSSOPS_INLINE void merge(const Program& program, State<V, Program>& state,
                          State<V, Program> other) {
  if constexpr (Program::kMaxima > 0) {
    const auto maxima = max_of(state.maxima, other.maxima);
    program.rescale(state, maxima);
    program.rescale(other, maxima);
  }
  state.add_sums(other);
}

// Merges the states of lanes that share a row, and leaves the result in each of them.
template <class V, class Program, class Lanes>
LOSSOPS_INLINE void merge_lanes(const Program& program, State<V, Program>& state,
                                const Lanes& lanes) {
  if constexpr (Program::kMaxima > 0) {
    program.rescale(state, lanes.largest(state.maxima));
  }
  state.sums = lanes.total(state.sums);
}

// The next three concepts are the parts of a row program. Its functions are templates over the
// value type, for which a double stands here. `x` holds each input's element in one column.
template <class Program, class Inputs, class Stats>
concept ReducesRows = requires(const Program program, State<double, Program> state, Inputs x) {
  // This adds inputs that the maxima cover.
  program.add(state, x);
  { program.finish(state, RowTarget<double>()).stats } -> std::convertible_to<Stats>;
};

template <class Program, class Inputs>
concept TracksMaxima = requires(const Program program, State<double, Program> state, Inputs x) {
  // This raises the maxima to cover the inputs.
  program.update_max(state.maxima, x);
  // This restates the sums for higher maxima.
  program.rescale(state, state.maxima);
};

// A labelled program also has `label_gradient(coefs, target)`, for the label's column, and
// `name()`.
template <class Program, class Inputs, class Stats>
concept WritesGradients = requires(const Program program, Inputs x, Stats stats, double scale) {
  // `prepare` returns this. Its mask `active` is false if all of the row's gradients are 0.
  typename Program::template GradCoefs<double>;
  program.prepare(stats, scale).active;
  program.gradient(program.prepare(stats, scale), x);
};

template <class Program, class Inputs = Array<double, Program::kInputs>,
          class Stats = Array<double, Program::kStats>>
concept IsRowProgram = std::derived_from<Program, RowProgram> && requires {
  requires Program::kInputs <= kMaxInputs;
  requires Program::kEarlierStats == 0 || Program::kWideRows;
  requires ReducesRows<Program, Inputs, Stats>;
  requires Program::kMaxima == 0 || TracksMaxima<Program, Inputs>;
  requires Program::kGrads == 0 || WritesGradients<Program, Inputs, Stats>;
};

// cpu/rows.h and cuda/rows.cuh define this, and each loss instantiates it.
template <Backend kBackendTag, class Program>
struct RowKernels {
  static void run(const KernelFlags& flags, const KernelArgs& args, const Program& program);
};

// Sums the class weights of the labels into the flags' divisor.
template <Backend kBackendTag>
struct LabelKernels {
  static void weigh(const KernelFlags& flags, const KernelArgs& args);
};

// This program adds up each row.
struct PlainSum : RowProgram {
  static constexpr int kInputs = 1;
  static constexpr int kSums = 1;
  static constexpr bool kSpecializeDtypes = false;

  template <class V, class Program>
  LOSSOPS_INLINE void add(State<V, Program>& state, const Array<V, 1>& x) const {
    state.sums[0] = state.sums[0] + x[0];
  }

  template <class V, class Program>
  LOSSOPS_INLINE RowResult<V, 0> finish(const State<V, Program>& state,
                                        const RowTarget<V>& /*target*/) const {
    return {state.sums[0], {}};
  }
};

}  // namespace lossops
