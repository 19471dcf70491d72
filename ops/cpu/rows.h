// Row programs on the CPU. Wide rows go one at a time, with a vector's lanes along the row. Narrow
// rows, and rows whose neighbours in memory are other rows, go a vector of rows at a time.
#pragma once

#include "ops/cpu/tile.h"
#include "ops/families/row_program.h"

namespace lossops {
namespace cpu {
inline namespace LOSSOPS_ISA {

struct AllLanes {
  template <class V, int kCount>
  [[nodiscard]] LOSSOPS_INLINE Values<V, kCount> largest(Values<V, kCount> values) const {
    for (V& value : values.items) {
      value = value.fold([](V a, V b) { return larger(a, b); });
    }
    return values;
  }

  template <class V, int kCount>
  [[nodiscard]] LOSSOPS_INLINE Values<V, kCount> total(Values<V, kCount> values) const {
    for (V& value : values.items) {
      value = value.total();
    }
    return values;
  }
};

LOSSOPS_INLINE double class_weight(const Work& work, int64_t label) {
  const Operand& weights = work.class_weight;
  return weights.data == nullptr ? weights.fill
                                 : load(weights.data + label * weights.step, weights.type);
}

// The rows that are worked on together: one in every lane, or one in each.
template <class Real, class Program>
class RowGroup {
 public:
  using V = Vec<Real>;

  RowGroup(const Work& work, const Program& program, int64_t first, int rows, bool across)
      : work_(work), program_(program), place_(work, first), rows_(rows), across_(across) {}

  // Adds the terms and their weights to `sums`, lane by lane.
  __attribute__((flatten)) void run(const Job& job, Real scale, Values<V, 2>& sums) {
    const RowTarget<V> target = read_targets();
    RowResult<V, Program::kNotes> result{};
    const bool skipped = !across_ && counts_.lanes[0] == 0;
    if (job.loss || work_.notes.data == nullptr) {
      if (!skipped) {
        Folded state = fold(0, work_.width);
        if (!across_) {
          merge_lanes(program_, state, AllLanes());
        }
        result = program_.finish(state, target);
      }
      const V term = select(counts_ == V(0), V(0), result.term);
      sums[0] = select(V::first(rows_), sums[0] + term, sums[0]);
      sums[1] = select(V::first(rows_), sums[1] + target.value, sums[1]);
      write(work_.terms, place_.terms, Program::kScalesTerms ? times(term, V(scale)) : term);
      for (int i = 0; i < Program::kNotes; ++i) {
        write(work_.notes, place_.notes + i * work_.notes.step, result.notes[i]);
      }
    } else {
      for (int i = 0; i < Program::kNotes; ++i) {
        result.notes[i] = read(work_.notes, place_.notes + i * work_.notes.step);
      }
    }
    if constexpr (Program::kGrads > 0) {
      if (job.gradients) {
        const bool own = work_.upstream.data != nullptr;
        write_gradients(
            program_.prepare(result.notes, own ? read(work_.upstream, place_.upstream) : V(scale)),
            target);
      }
    }
  }

 private:
  using Folded = State<V, Program>;
  using Place = Row<Program::kInputs, Program::kGrads>;

  [[nodiscard]] int tile_columns() const {
    return across_ ? kTileVectors : kTileVectors * V::kLanes;
  }

  // A number for each row.
  V read(const Operand& operand, const char* at) const {
    V values(operand.fill);
    if (operand.data != nullptr) {
      load_tile(operand, at, {1, rows_, true}, &values);
    }
    return across_ ? values : V(values.lanes[0]);
  }

  void write(const Operand& operand, char* at, V values) const {
    if (operand.data != nullptr) {
      store_tile(operand, at, {1, rows_, true}, &values);
    }
  }

  RowTarget<V> read_targets() {
    if constexpr (Program::kLabelled) {
      RowTarget<V> target{V(0), V(-Format<Real>::kInfinity)};
      for (int row = 0; row < rows_ && work_.target.data != nullptr; ++row) {
        const int64_t label = label_at(work_.target, place_.target + row * work_.target.strides[0]);
        labels_[row] = label;
        if (label == work_.ignore_index) {
          counts_.lanes[row] = 0;
        } else if (label < 0 || label >= work_.width) {
          reject_label(Program::kName, label, work_.width);
        } else {
          const Operand& input = work_.inputs[0];
          const char* picked = place_.inputs[0] + row * input.strides[0] + label * input.step;
          target.value.lanes[row] = static_cast<Real>(class_weight(work_, label));
          target.picked.lanes[row] =
              static_cast<Real>(input.type == Type::f32 ? *reinterpret_cast<const float*>(picked)
                                                        : load(picked, input.type));
        }
      }
      if (!across_) {
        counts_ = V(counts_.lanes[0]);
        return {V(target.value.lanes[0]), V(target.picked.lanes[0])};
      }
      return target;
    } else {
      return {read(work_.target, place_.target), V(0)};
    }
  }

  // Returns the place of the tile.
  Place load_inputs(int64_t first, TileShape shape) {
    Place place = place_;
    place.skip_columns(work_, first);
    if (loaded_ != first) {
      inputs_.load(work_.inputs, place.inputs, shape);
      loaded_ = first;
    }
    return place;
  }

  // By halves, so that rounding errors grow with the logarithm of the width.
  // NOLINTNEXTLINE(misc-no-recursion)
  __attribute__((noinline, flatten)) Folded fold(int64_t first, int64_t end) {
    const int64_t tile = tile_columns();
    if (end - first > 4 * tile) {
      const int64_t middle = first + ceil_div(end - first, 2 * tile) * tile;
      Folded state = fold(first, middle);
      merge(program_, state, fold(middle, end));
      return state;
    }
    auto state = Folded::template empty<Real>();
    for (; first < end; first += tile) {
      fold_tile(first, {static_cast<int>(smaller(tile, end - first)), rows_, across_}, state);
    }
    return state;
  }

  void fold_tile(int64_t first, TileShape shape, Folded& state) {
    Prefetcher<Real, Program::kInputs> prefetcher(work_.inputs, load_inputs(first, shape).inputs,
                                                  shape);
    const Program program = program_;  // a copy that no store can alias
    const int full = across_ ? shape.columns : shape.columns / V::kLanes;
    const bool ragged = full < shape.vectors<Real>();
    const auto exists = V::first(shape.columns % V::kLanes);
    if constexpr (Program::kPeaks > 0) {
      auto peaks = state.peaks;
      for (int vector = 0; vector < full; ++vector) {
        program.raise(peaks, inputs_.get(vector));
      }
      if (ragged) {
        auto raised = peaks;
        program.raise(raised, inputs_.get(full));
        keep(exists, raised, peaks);
      }
      program.rebase(state, peaks);
    }
    for (int vector = 0; vector < full; ++vector) {
      prefetcher.advance();
      program.add(state, inputs_.get(vector));
    }
    if (ragged) {
      Folded added = state;
      program.add(added, inputs_.get(full));
      keep(exists, added.sums, state.sums);
    }
  }

  template <int kCount>
  static void keep(typename V::Mask lanes, const Values<V, kCount>& from, Values<V, kCount>& into) {
    LOSSOPS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      into[i] = select(lanes, from[i], into[i]);
    }
  }

  template <class Slopes>
  void write_gradients(const Slopes slopes, const RowTarget<V>& target) {
    const Program program = program_;
    const auto active = slopes.active && counts_ != V(0);
    const bool needs_inputs = across_ || active.lanes[0] != 0;
    for (int64_t first = 0; first < work_.width; first += tile_columns()) {
      const TileShape shape{static_cast<int>(smaller<int64_t>(tile_columns(), work_.width - first)),
                            rows_, across_};
      Tiles<Real, Program::kGrads> grads;
      Place place = place_;
      place.skip_columns(work_, first);
      if (needs_inputs) {
        load_inputs(first, shape);
      }
      Prefetcher<Real, Program::kInputs> prefetcher(work_.inputs, place.inputs, shape);
      for (int vector = 0; vector < shape.vectors<Real>(); ++vector) {
        Values<V, Program::kGrads> kept{};
        if (needs_inputs) {
          prefetcher.advance();
          keep(active, program.gradient(slopes, inputs_.get(vector)), kept);
        }
        grads.set(vector, kept);
      }
      if constexpr (Program::kLabelled) {
        patch_labels(program.label_gradient(slopes, target), first, shape, grads.vectors[0]);
      }
      grads.store(work_.grads, place.grads, shape);
    }
  }

  void patch_labels(V gradients, int64_t first, TileShape shape, V* tile) const {
    for (int row = 0; row < rows_ && work_.target.data != nullptr; ++row) {
      const int64_t column = labels_[row] - first;
      if (counts_.lanes[row] != 0 && column >= 0 && column < shape.columns) {
        tile[across_ ? column : column / V::kLanes].lanes[across_ ? row : column % V::kLanes] =
            gradients.lanes[row];
      }
    }
  }

  const Work& work_;
  const Program& program_;
  Place place_;
  int rows_;
  bool across_;
  V counts_ = V(1);  // 0 for a row whose label is ignored
  int64_t labels_[V::kLanes];
  int64_t loaded_ = -1;  // the first column of `inputs_`
  Tiles<Real, Program::kInputs> inputs_;
};

template <class Real, class Program>
Sums sweep_rows(const Job& job, const Work& work, const Program& program) {
  using V = Vec<Real>;
  constexpr int64_t kWideRow = 48;
  constexpr int64_t kMaxTaskRows = 1024;  // bounds the rounding error of a lane's sum
  const bool across = work.across || work.width < kWideRow;
  const int64_t group = across ? V::kLanes : 1;
  const int64_t task_rows =
      group * smaller(kMaxTaskRows / V::kLanes, ceil_div(kTaskElements, group * (work.width + 1)));
  const Real scale = job.gradients || Program::kScalesTerms ? gradient_scale<Cells, Real>(job) : 0;
  return sum_tasks(ceil_div(work.rows, task_rows), [&](int64_t task) {
    Values<V, 2> sums{};
    const int64_t end = smaller(work.rows, (task + 1) * task_rows);
    for (int64_t row = task * task_rows; row < end;) {
      const int64_t left_in_run = work.dims > 1 ? work.sizes[0] - row % work.sizes[0] : group;
      const auto rows = static_cast<int>(smaller(group, smaller(end - row, left_in_run)));
      RowGroup<Real, Program>(work, program, row, rows, across).run(job, scale, sums);
      row += rows;
    }
    return Sums{sums[0].total().lanes[0], sums[1].total().lanes[0]};
  });
}

}  // namespace LOSSOPS_ISA
}  // namespace cpu

template <Backend kTarget, class Program>
void RowKernels<kTarget, Program>::run(const Job& job, const Work& work, const Program& program) {
  if (is_done<cpu::Cells>(job)) {
    return;
  }
  using Narrow = std::conditional_t<Program::kAlwaysDouble, double, float>;
  const cpu::Sums sums = job.in_double ? cpu::sweep_rows<double>(job, work, program)
                                       : cpu::sweep_rows<Narrow>(job, work, program);
  if (job.reduces) {
    write_total<cpu::Cells>(job, sums.terms, sums.weights);
  }
}

}  // namespace lossops
