// Row programs on the CPU. Wide rows go one at a time, with a vector's lanes along the row. Narrow
// rows, and rows whose neighbours in memory are other rows, go a vector of rows at a time.
#pragma once

#include <initializer_list>
#include <utility>

#include "ops/families/rows/contract.h"
#include "ops/families/rows/cpu/labels.h"

namespace lossops {
namespace cpu {
inline namespace LOSSOPS_ISA {

struct AllLanes {
  template <class V, int kCount>
  [[nodiscard]] LOSSOPS_INLINE Array<V, kCount> largest(Array<V, kCount> values) const {
    for (V& value : values.items) {
      value = value.reduce([](V a, V b) { return max(a, b); });
    }
    return values;
  }

  template <class V, int kCount>
  [[nodiscard]] LOSSOPS_INLINE Array<V, kCount> total(Array<V, kCount> values) const {
    for (V& value : values.items) {
      value = value.total();
    }
    return values;
  }
};

// The rows that are worked on together: one across all lanes, or one in each lane.
template <class Real, class Program>
class RowGroup {
 public:
  using V = Vec<Real>;

  RowGroup(const KernelArgs& args, const Program& program, int64_t first, int rows,
           bool column_major)
      : args_(args),
        program_(program),
        pointers_(args, first),
        rows_(rows),
        column_major_(column_major) {}

  // Adds the losses and their weights to `sums`, lane by lane.
  __attribute__((flatten)) void run(const KernelFlags& flags, Real scale, Array<V, 2>& sums) {
    read_counts();
    const bool computes_stats = flags.loss || args_.stats.data == nullptr;
    auto state = empty_state();
    if (computes_stats && (column_major_ || counts_.lanes[0] != 0)) {
      state = reduce(0, args_.cols);
      if (!column_major_) {
        merge_lanes(program_, state, AllLanes());
      }
    }
    // The targets are read only now, when the rows are in the cache.
    const RowTarget<V> target = read_targets();
    RowResult<V, Program::kStats> result{};
    if (computes_stats) {
      result = program_.finish(state, target);
      const V term = select(counts_ == V(0), V(0), result.term);
      sums[0] = select(V::first(rows_), sums[0] + term, sums[0]);
      sums[1] = select(V::first(rows_), sums[1] + target.value, sums[1]);
      write(args_.losses, pointers_.losses,
            Program::kScalesLosses ? mul_no_nan(term, V(scale)) : term);
      for (int i = 0; i < Program::kStats; ++i) {
        write(args_.stats, pointers_.stats + i * args_.stats.col_stride, result.stats[i]);
      }
    } else {
      for (int i = 0; i < Program::kStats; ++i) {
        result.stats[i] = read_stat(i);
      }
    }
    if constexpr (Program::kGrads > 0) {
      if (flags.gradients) {
        const bool own = args_.grad_output.data != nullptr;
        write_gradients(
            program_.prepare(result.stats,
                             own ? read(args_.grad_output, pointers_.grad_output) : V(scale)),
            target);
      }
    }
  }

 private:
  using RowState = State<V, Program>;
  using Pointers = RowPointers<Program::kInputs, Program::kGrads>;

  [[nodiscard]] int tile_columns() const {
    return column_major_ ? kTileVectors : kTileVectors * V::kLanes;
  }

  // Reads a number for each row.
  V read(const Operand& operand, const char* at) const {
    V values(operand.fill);
    if (operand.data != nullptr) {
      values = load_tile(operand, at, {1, rows_, true}, &values)[0];
    }
    return column_major_ ? values : V(values.lanes[0]);
  }

  [[nodiscard]] V read_stat(int i) const {
    return read(args_.stats, pointers_.stats + i * args_.stats.col_stride);
  }

  [[nodiscard]] RowState empty_state() const {
    auto state = RowState::template empty<Real>();
    if constexpr (Program::kEarlierStats > 0) {
      for (int i = 0; i < Program::kEarlierStats; ++i) {
        state.earlier[i] = read_stat(i);
      }
    }
    return state;
  }

  void write(const Operand& operand, char* at, V values) const {
    if (operand.data != nullptr) {
      store_tile(operand, at, {1, rows_, true}, &values);
    }
  }

  void read_counts() {
    if constexpr (Program::kLabelled) {
      if (args_.target.data != nullptr) {
        labels_ = Labels<Real>(args_, pointers_.target, rows_, program_.name());
        counts_ = labels_.counts();
      }
    } else if constexpr (Program::kMasked) {
      counts_ = read(args_.target, pointers_.target);
    }
  }

  [[nodiscard]] RowTarget<V> read_targets() const {
    if constexpr (Program::kLabelled) {
      if (args_.target.data == nullptr) {
        return {V(0), V(-Format<Real>::kInfinity)};
      }
      if (args_.cols == 0) {
        return {V(0), V(0)};
      }
      const Operand& weights = args_.class_weight;
      const V weight = weights.data == nullptr ? V(1) : labels_.pick(weights, weights.data);
      return {select(counts_ == V(0), V(0), weight),
              labels_.pick(args_.inputs[0], pointers_.inputs[0])};
    } else {
      return {read(args_.target, pointers_.target), V(0)};
    }
  }

  // Returns the pointers to the tile.
  Pointers load_inputs(int64_t first, TileShape shape) {
    Pointers pointers = pointers_;
    pointers.skip_columns(args_, first);
    if (loaded_ != first) {
      buffers_.load_into(inputs_, args_.inputs, pointers.inputs, shape);
      loaded_ = first;
    }
    return pointers;
  }

  // A row is reduced by halves, so that rounding errors grow with the logarithm of its width.
  // NOLINTNEXTLINE(misc-no-recursion)
  __attribute__((noinline, flatten)) RowState reduce(int64_t first, int64_t end) {
    const int64_t tile = tile_columns();
    if (end - first > 4 * tile) {
      const int64_t middle = first + ceil_div(end - first, 2 * tile) * tile;
      RowState state = reduce(first, middle);
      merge(program_, state, reduce(middle, end));
      return state;
    }
    auto state = empty_state();
    for (; first < end; first += tile) {
      reduce_tile(first, {static_cast<int>(min(tile, end - first)), rows_, column_major_}, state);
    }
    return state;
  }

  void reduce_tile(int64_t first, TileShape shape, RowState& state) {
    Prefetcher<Real, Program::kInputs> prefetcher(args_.inputs, load_inputs(first, shape).inputs,
                                                  shape);
    const Program program = program_;  // No store can alias this copy.
    const auto inputs = inputs_;
    const int full = column_major_ ? shape.columns : shape.columns / V::kLanes;
    const bool ragged = full < shape.vectors<Real>();
    const auto exists = V::first(shape.columns % V::kLanes);
    if constexpr (Program::kMaxima > 0) {
      auto maxima = state.maxima;
      // Two chains of maxima run side by side, as each takes several cycles.
      auto other_maxima = maxima;
      for (int vector = 0; vector < full; vector += 2) {
        program.update_max(maxima, inputs.get(vector));
        program.update_max(other_maxima, inputs.get(min(vector + 1, full - 1)));
      }
      maxima = max_of(maxima, other_maxima);
      if (ragged) {
        auto updated = maxima;
        program.update_max(updated, inputs.get(full));
        keep(exists, updated, maxima);
      }
      program.rescale(state, maxima);
    }
    for (int vector = 0; vector < full; ++vector) {
      prefetcher.advance();
      program.add(state, inputs.get(vector));
    }
    if (ragged) {
      RowState added = state;
      program.add(added, inputs.get(full));
      keep(exists, added.sums, state.sums);
    }
  }

  template <int kCount>
  static void keep(typename V::Mask lanes, const Array<V, kCount>& from, Array<V, kCount>& into) {
    LOSSOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      into[i] = select(lanes, from[i], into[i]);
    }
  }

  template <class GradCoefs>
  void write_gradients(const GradCoefs coefs, const RowTarget<V>& target) {
    const Program program = program_;
    const auto active = coefs.active && counts_ != V(0);
    const bool needs_inputs = column_major_ || active.lanes[0] != 0;
    for (int64_t first = 0; first < args_.cols; first += tile_columns()) {
      const TileShape shape{static_cast<int>(min<int64_t>(tile_columns(), args_.cols - first)),
                            rows_, column_major_};
      Tiles<Real, Program::kGrads> grads;
      Pointers pointers = pointers_;
      pointers.skip_columns(args_, first);
      const int vectors = shape.vectors<Real>();
      if (needs_inputs) {
        Prefetcher<Real, Program::kInputs> prefetcher(args_.inputs,
                                                      load_inputs(first, shape).inputs, shape);
        const auto inputs = inputs_;
        for (int vector = 0; vector < vectors; ++vector) {
          prefetcher.advance();
          Array<V, Program::kGrads> kept{};
          keep(active, program.gradient(coefs, inputs.get(vector)), kept);
          grads.set(vector, kept);
        }
      } else {
        for (int vector = 0; vector < vectors; ++vector) {
          grads.set(vector, {});
        }
      }
      if constexpr (Program::kLabelled) {
        if (args_.target.data != nullptr) {
          labels_.patch(grads.vectors[0], first, shape,
                        select(active, program.label_gradient(coefs, target), V(0)));
        }
      }
      grads.store(args_.grads, pointers.grads, shape);
    }
  }

  const KernelArgs& args_;
  const Program& program_;
  Pointers pointers_;
  int rows_;
  bool column_major_;
  V counts_ = V(1);  // A lane is 0 if its row is ignored or masked.
  Labels<Real> labels_;
  int64_t loaded_ = -1;  // `inputs_` start at this column.
  InputViews<Real, Program::kInputs> inputs_;
  Tiles<Real, Program::kInputs> buffers_;
};

// Exchanges the two dimensions of the rows.
LOSSOPS_INLINE void transpose_rows(KernelArgs& args) {
  const auto transpose = [](auto& values) { std::swap(values[0], values[1]); };
  transpose(args.sizes);
  for (Operand& input : args.inputs) {
    transpose(input.strides);
  }
  for (Operand& grad : args.grads) {
    transpose(grad.strides);
  }
  for (Operand* other : {&args.losses, &args.grad_output, &args.stats, &args.target}) {
    transpose(other->strides);
  }
}

template <class Real, class Program>
Sums run_row_tasks(const KernelFlags& flags, KernelArgs args, const Program& program) {
  using V = Vec<Real>;
  constexpr int64_t kWideRow = 48;
  constexpr int64_t kMaxTaskRows = 1024;  // This limit bounds the rounding error of a lane's sum.
  const bool column_major = args.column_major || args.cols < kWideRow;
  // The positions of [N, C, 2] would leave most lanes idle, so the lanes go along N. A task takes
  // every position of its images, as they share cache lines.
  int64_t positions = 1;
  if (column_major && args.dims == 2 && args.rows > 0 &&
      2 * args.sizes[0] <= min<int64_t>(V::kLanes, args.sizes[1])) {
    positions = args.sizes[0];
    transpose_rows(args);
  }
  const int64_t rows_each = args.rows / positions;
  const int64_t group_rows = column_major ? V::kLanes : 1;
  const int64_t task_rows =
      group_rows * min(kMaxTaskRows / V::kLanes / positions,
                       ceil_div(kTaskElements, positions * group_rows * (args.cols + 1)));
  const Real scale =
      flags.gradients || Program::kScalesLosses ? gradient_scale<Memory, Real>(flags) : 0;
  return sum_tasks(ceil_div(rows_each, task_rows), [&](int64_t task) {
    Array<V, 2> sums{};
    for (int64_t first = 0; first < args.rows; first += rows_each) {
      const int64_t end = first + min(rows_each, (task + 1) * task_rows);
      for (int64_t row = first + task * task_rows; row < end;) {
        const int64_t left_in_run =
            args.dims > 1 ? args.sizes[0] - row % args.sizes[0] : group_rows;
        const auto rows = static_cast<int>(min(group_rows, min(end - row, left_in_run)));
        RowGroup<Real, Program>(args, program, row, rows, column_major).run(flags, scale, sums);
        row += rows;
      }
    }
    return Sums{sums[0].total().lanes[0], sums[1].total().lanes[0]};
  });
}

}  // namespace LOSSOPS_ISA
}  // namespace cpu

template <Backend kBackendTag, class Program>
void RowKernels<kBackendTag, Program>::run(const KernelFlags& flags, const KernelArgs& args,
                                           const Program& program) {
  if (is_done<cpu::Memory>(flags)) {
    return;
  }
  using Narrow = std::conditional_t<Program::kAlwaysDouble, double, float>;
  const cpu::Sums sums = flags.in_double ? cpu::run_row_tasks<double>(flags, args, program)
                                         : cpu::run_row_tasks<Narrow>(flags, args, program);
  if (flags.reduces) {
    write_total<cpu::Memory>(flags, sums.losses, sums.weights);
  }
}

}  // namespace lossops
