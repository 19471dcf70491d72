// Runs a row program on the rows that are worked on together: one across all lanes, or one in each
// lane of a few slices.
#pragma once

#include "ops/cpu/direct_views.h"
#include "ops/families/rows/contract.h"
#include "ops/families/rows/cpu/labels.h"
#include "ops/families/rows/cpu/slice.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

// A column-major group takes at least 32 rows in float32, which fill a cache line even in half
// precision. Its tile then has up to kGroupColumns columns.
inline constexpr int kMinGroupSlices = 128 / kVectorBytes;
inline constexpr int kGroupColumns = 48;
// Narrower rows fill that tile with more slices. These share the cost of finding each operand, and
// overlap each other's long chains of arithmetic.
inline constexpr int kMaxGroupSlices = 4 * kMinGroupSlices;
inline constexpr int kGroupVectors = kMinGroupSlices * kGroupColumns;
// Rows of up to this many columns take `add_few_columns`.
inline constexpr int kFewColumns = 4;

LOSSOPS_INLINE int64_t group_slices(int64_t columns) {
  if (columns == 0 || columns > kGroupColumns) {
    return kMinGroupSlices;
  }
  return min<int64_t>(kGroupVectors / columns, kMaxGroupSlices);
}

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
        slices_(ceil_div(rows, V::kLanes)),
        column_major_(column_major) {}

  // Adds the losses and their weights to `sums`, lane by lane.
  __attribute__((flatten)) void run(const KernelFlags& flags, Real scale, Array<V, 2>& sums) {
    read_counts();
    if (flags.loss || args_.stats.data == nullptr) {
      compute_stats(scale, flags.gradients || args_.stats.data != nullptr, sums);
    } else {
      read_targets();
      read(args_.stats, pointers_.stats, Program::kStats, stats_);
    }
    if constexpr (Program::kGrads > 0) {
      if (flags.gradients) {
        write_gradients(scale);
      }
    }
  }

 private:
  using RowState = State<V, Program>;
  using Pointers = RowPointers<Program::kInputs, Program::kGrads>;
  template <class T>
  using PerSlice = Array<T, kMaxGroupSlices>;
  template <int kCount>
  using Buffers = Tiles<Real, kCount, kGroupVectors>;
  static_assert(kGroupVectors >= kTileVectors);
  // A program with maxima reads a tile twice, and so had better convert it once.
  static constexpr bool kReadsHalves = Program::kSpecializeDtypes && Program::kMaxima == 0 &&
                                       !Program::kLabelled && sizeof(Real) == 4;

  [[nodiscard]] int rows_in(int slice) const { return min(V::kLanes, rows_ - slice * V::kLanes); }

  static const char* at_slice(const Operand& operand, const char* at, int slice) {
    return at + slice * V::kLanes * operand.strides[0];
  }

  [[nodiscard]] int tile_columns() const {
    return column_major_ ? kGroupColumns : kTileVectors * V::kLanes;
  }

  [[nodiscard]] TileShape tile_at(int64_t first, int64_t end) const {
    return {static_cast<int>(min<int64_t>(tile_columns(), end - first)), rows_, column_major_};
  }

  // Reads `count` numbers for each row, as a tile.
  template <int kSize>
  void read(const Operand& operand, const char* at, int count, Array<V, kSize>& values) const {
    const V fill(operand.fill);
    const TileView<Real> view = operand.data == nullptr
                                    ? TileView<Real>{reinterpret_cast<const char*>(&fill), 0}
                                    : load_tile(operand, at, {count, rows_, true}, values.items);
    // The view may repeat the first of the values, so those are overwritten last.
    for (int slice = slices_ - 1; slice >= 0; --slice) {
      for (int i = count - 1; i >= 0; --i) {
        const V value = view.slice(slice)[i];
        values[slice * count + i] = column_major_ ? value : V(value.lanes[0]);
      }
    }
  }

  template <int kSize>
  void write(const Operand& operand, char* at, int count, const Array<V, kSize>& values) const {
    if (operand.data != nullptr) {
      store_tile(operand, at, {count, rows_, true}, values.items);
    }
  }

  [[nodiscard]] bool has_labels() const {
    return Program::kLabelled && args_.target.data != nullptr;
  }

  void read_counts() {
    if constexpr (Program::kMasked) {
      return read(args_.target, pointers_.target, 1, counts_);
    }
    for (int slice = 0; slice < slices_; ++slice) {
      counts_[slice] = V(1);
      if constexpr (Program::kLabelled) {
        if (has_labels()) {
          counts_[slice] =
              labels_[slice].read(args_, at_slice(args_.target, pointers_.target, slice),
                                  rows_in(slice), program_.name());
        }
      }
    }
  }

  void read_targets() {
    if constexpr (Program::kLabelled) {
      for (int slice = 0; slice < slices_; ++slice) {
        targets_[slice] = label_target(slice);
      }
    } else {
      PerSlice<V> values;
      read(args_.target, pointers_.target, 1, values);
      for (int slice = 0; slice < slices_; ++slice) {
        targets_[slice] = {values[slice], V(0)};
      }
    }
  }

  [[nodiscard]] RowTarget<V> label_target(int slice) const {
    if (!has_labels()) {
      return {V(0), V(-Format<Real>::kInfinity)};
    }
    if (args_.cols == 0) {
      return {V(0), V(0)};
    }
    const Labels<Real>& labels = labels_[slice];
    const Operand& weights = args_.class_weight;
    const Operand& input = args_.inputs[0];
    const V weight = weights.data == nullptr ? V(1) : labels.pick(weights, weights.data);
    return {select(counts_[slice] == V(0), V(0), weight),
            labels.pick(input, at_slice(input, pointers_.inputs[0], slice))};
  }

  void compute_stats(Real scale, bool keeps_stats, Array<V, 2>& sums) {
    if constexpr (Program::kEarlierStats > 0) {
      read(args_.stats, pointers_.stats, Program::kEarlierStats, stats_);
    }
    PerSlice<RowState> states;
    const bool is_ignored = !column_major_ && counts_[0].lanes[0] == 0;
    if (column_major_ && args_.cols > 0 && args_.cols <= kFewColumns) {
      reduce_few(states);
    } else {
      reduce(0, is_ignored ? 0 : args_.cols, states.items);
    }
    if (!column_major_) {
      merge_lanes(program_, states[0], AllLanes());
    }
    // The targets are read only now, when the rows are in the cache.
    read_targets();
    keeps_stats ? finish<true>(states, scale, sums) : finish<false>(states, scale, sums);
  }

  // Stats that are not kept are not computed either.
  template <bool kKeepsStats>
  void finish(const PerSlice<RowState>& states, Real scale, Array<V, 2>& sums) {
    PerSlice<V> losses;
    for (int slice = 0; slice < slices_; ++slice) {
      const auto result = program_.finish(states[slice], targets_[slice]);
      const V term = select(counts_[slice] == V(0), V(0), result.term);
      const auto exists = V::first(rows_in(slice));
      sums[0] = select(exists, sums[0] + term, sums[0]);
      sums[1] = select(exists, sums[1] + targets_[slice].value, sums[1]);
      losses[slice] = Program::kScalesLosses ? mul_no_nan(term, V(scale)) : term;
      LOSSOPS_UNROLL
      for (int i = 0; i < (kKeepsStats ? Program::kStats : 0); ++i) {
        stats_[slice * Program::kStats + i] = result.stats[i];
      }
    }
    write(args_.losses, pointers_.losses, 1, losses);
    write(args_.stats, pointers_.stats, Program::kStats, stats_);
  }

  [[nodiscard]] RowState empty_state(int slice) const {
    auto state = RowState::template empty<Real>();
    if constexpr (Program::kEarlierStats > 0) {
      for (int i = 0; i < Program::kEarlierStats; ++i) {
        state.earlier[i] = stats_[slice * Program::kEarlierStats + i];
      }
    }
    return state;
  }

  [[nodiscard]] Pointers pointers_at(int64_t column) const {
    Pointers pointers = pointers_;
    pointers.skip_columns(args_, column);
    return pointers;
  }

  // Makes `inputs_` the tile that starts at column `first`.
  void load_inputs(int64_t first, const TileShape& shape) {
    if (loaded_ != first) {
      inputs_ = buffers_.load(args_.inputs, pointers_at(first).inputs, shape);
      loaded_ = first;
    }
  }

  void reduce_few(PerSlice<RowState>& states) {
    const auto columns = static_cast<int>(args_.cols);
    load_inputs(0, {columns, rows_, true});
    for (int slice = 0; slice < slices_; ++slice) {
      states[slice] = add_few_columns(program_, empty_state(slice), inputs_.slice(slice), columns);
    }
  }

  // A row is reduced by halves, so that rounding errors grow with the logarithm of its width.
  // NOLINTNEXTLINE(misc-no-recursion)
  __attribute__((noinline, flatten)) void reduce(int64_t first, int64_t end, RowState* states) {
    const int64_t tile = tile_columns();
    constexpr int64_t kMaxTermsInALane = 256;
    if (end - first > kMaxTermsInALane * (column_major_ ? 1 : V::kLanes)) {
      const int64_t middle = first + ceil_div(end - first, 2 * tile) * tile;
      RowState others[kMinGroupSlices];  // Rows this wide have no more slices.
      reduce(first, middle, states);
      reduce(middle, end, others);
      for (int slice = 0; slice < slices_; ++slice) {
        merge(program_, states[slice], others[slice]);
      }
      return;
    }
    for (int slice = 0; slice < slices_; ++slice) {
      states[slice] = empty_state(slice);
    }
    for (; first < end; first += tile) {
      add_tile(first, tile_at(first, end), states);
    }
  }

  LOSSOPS_INLINE void add_tile(int64_t first, const TileShape& shape, RowState* states) {
    const auto at = pointers_at(first).inputs;
    const Prefetcher<Real, Program::kInputs> prefetcher(args_.inputs, at, shape);
    if constexpr (kReadsHalves) {
      if (const Type type = args_.inputs[0].type;
          are_packed_halves<Program::kInputs>(args_.inputs, type, shape)) {
        return visit_half_type(type, [&]<class Half>() LOSSOPS_INLINE_LAMBDA {
          states[0] = add_slice(program_, states[0], HalfViews<Half, Program::kInputs>{at}, shape,
                                prefetcher);
        });
      }
    }
    load_inputs(first, shape);
    for (int slice = 0; slice < slices_; ++slice) {
      states[slice] = with_pair_views<Program::kServesPairs>(
          inputs_.slice(slice), prefetcher.slice(slice),
          [&](const auto& inputs, const auto& of_slice) LOSSOPS_INLINE_LAMBDA {
            return add_slice(program_, states[slice], inputs, shape, of_slice);
          });
    }
  }

  void write_gradients(Real scale) {
    PerSlice<V> scales;
    const bool has_own_scales = args_.grad_output.data != nullptr;
    if (has_own_scales) {
      read(args_.grad_output, pointers_.grad_output, 1, scales);
    }
    PerSlice<typename Program::template GradCoefs<V>> coefs;
    for (int slice = 0; slice < slices_; ++slice) {
      Array<V, Program::kStats> stats;
      LOSSOPS_UNROLL
      for (int i = 0; i < Program::kStats; ++i) {
        stats[i] = stats_[slice * Program::kStats + i];
      }
      coefs[slice] = program_.prepare(stats, has_own_scales ? scales[slice] : V(scale));
      coefs[slice].active = coefs[slice].active && counts_[slice] != V(0);
    }
    for (int64_t first = 0; first < args_.cols; first += tile_columns()) {
      write_tile(first, tile_at(first, args_.cols), coefs);
    }
  }

  template <class GradCoefs>
  void write_tile(int64_t first, const TileShape& shape, const PerSlice<GradCoefs>& coefs_of) {
    const int vectors = shape.vectors<Real>();
    const Pointers pointers = pointers_at(first);
    Buffers<Program::kGrads> buffers;
    const auto grads = buffers.outputs(args_.grads, pointers.grads, shape);
    if (!column_major_ && coefs_of[0].active.lanes[0] == 0) {
      for (int vector = 0; vector < vectors; ++vector) {
        grads.set(vector, {});
      }
      return buffers.flush(args_.grads, pointers.grads, shape);
    }
    const Prefetcher<Real, Program::kInputs> prefetcher(args_.inputs, pointers.inputs, shape);
    if constexpr (kReadsHalves) {
      const Type type = args_.inputs[0].type;
      if (are_packed_halves<Program::kInputs>(args_.inputs, type, shape) &&
          are_packed_halves<Program::kGrads>(args_.grads, type, shape)) {
        return visit_half_type(type, [&]<class Half>() LOSSOPS_INLINE_LAMBDA {
          write_slice(program_, coefs_of[0], HalfViews<Half, Program::kInputs>{pointers.inputs},
                      prefetcher, HalfViews<Half, Program::kGrads>{pointers.grads}, 0, vectors);
        });
      }
    }
    load_inputs(first, shape);
    for (int slice = 0; slice < slices_; ++slice) {
      const GradCoefs& coefs = coefs_of[slice];
      write_slice(program_, coefs, inputs_.slice(slice), prefetcher.slice(slice), grads, slice,
                  vectors);
      if constexpr (Program::kLabelled) {
        if (has_labels()) {
          labels_[slice].patch(
              grads.data[0] + sizeof(V) * slice * vectors, first, shape,
              select(coefs.active, program_.label_gradient(coefs, targets_[slice]), V(0)));
        }
      }
    }
    buffers.flush(args_.grads, pointers.grads, shape);
  }

  const KernelArgs& args_;
  const Program& program_;
  Pointers pointers_;
  int rows_;
  int slices_;
  bool column_major_;
  PerSlice<V> counts_;  // A lane is 0 if its row is ignored or masked.
  PerSlice<Labels<Real>> labels_;
  PerSlice<RowTarget<V>> targets_;
  Array<V, kMaxGroupSlices * Program::kStats> stats_;
  int64_t loaded_ = -1;  // `inputs_` start at this column.
  InputViews<Real, Program::kInputs> inputs_;
  Buffers<Program::kInputs> buffers_;
};

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
