// Row programs on the CPU. Wide rows go one at a time, with a vector's lanes along the row. Narrow
// rows, and rows whose neighbours in memory are other rows, go a vector of rows at a time.
#pragma once

#include "ops/families/rows/contract.h"
#include "ops/families/rows/cpu/labels.h"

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

// The rows that are worked on together: one in every lane, or one in each.
template <class Real, class Program>
class RowGroup {
 public:
  using V = Vec<Real>;

  RowGroup(const Work& work, const Program& program, int64_t first, int rows, bool across)
      : work_(work), program_(program), place_(work, first), rows_(rows), across_(across) {}

  // Adds the terms and their weights to `sums`, lane by lane.
  __attribute__((flatten)) void run(const Job& job, Real scale, Values<V, 2>& sums) {
    read_labels();
    const bool folds = job.loss || work_.notes.data == nullptr;
    auto state = Folded::template empty<Real>();
    if (folds && (across_ || counts_.lanes[0] != 0)) {
      state = fold(0, work_.width);
      if (!across_) {
        merge_lanes(program_, state, AllLanes());
      }
    }
    const RowTarget<V> target = read_targets();  // only now, when the rows are in the cache
    RowResult<V, Program::kNotes> result{};
    if (folds) {
      result = program_.finish(state, target);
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
      values = load_tile(operand, at, {1, rows_, true}, &values)[0];
    }
    return across_ ? values : V(values.lanes[0]);
  }

  void write(const Operand& operand, char* at, V values) const {
    if (operand.data != nullptr) {
      store_tile(operand, at, {1, rows_, true}, &values);
    }
  }

  void read_labels() {
    if constexpr (Program::kLabelled) {
      if (work_.target.data != nullptr) {
        labels_ = Labels<Real>(work_, place_.target, rows_, Program::kName);
        counts_ = labels_.counts();
      }
    }
  }

  [[nodiscard]] RowTarget<V> read_targets() const {
    if constexpr (Program::kLabelled) {
      if (work_.target.data == nullptr) {
        return {V(0), V(-Format<Real>::kInfinity)};
      }
      if (work_.width == 0) {
        return {V(0), V(0)};
      }
      const Operand& weights = work_.class_weight;
      const V weight = weights.data == nullptr ? V(1) : labels_.pick(weights, weights.data);
      return {select(counts_ == V(0), V(0), weight),
              labels_.pick(work_.inputs[0], place_.inputs[0])};
    } else {
      return {read(work_.target, place_.target), V(0)};
    }
  }

  // Returns the place of the tile.
  Place load_inputs(int64_t first, TileShape shape) {
    Place place = place_;
    place.skip_columns(work_, first);
    if (loaded_ != first) {
      inputs_ = buffers_.load(work_.inputs, place.inputs, shape);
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
    const auto inputs = inputs_;
    const int full = across_ ? shape.columns : shape.columns / V::kLanes;
    const bool ragged = full < shape.vectors<Real>();
    const auto exists = V::first(shape.columns % V::kLanes);
    if constexpr (Program::kPeaks > 0) {
      auto peaks = state.peaks;
      // Two chains, as a maximum takes several cycles.
      auto other_peaks = peaks;
      for (int vector = 0; vector < full; vector += 2) {
        program.raise(peaks, inputs.get(vector));
        program.raise(other_peaks, inputs.get(smaller(vector + 1, full - 1)));
      }
      peaks = larger_of(peaks, other_peaks);
      if (ragged) {
        auto raised = peaks;
        program.raise(raised, inputs.get(full));
        keep(exists, raised, peaks);
      }
      program.rebase(state, peaks);
    }
    for (int vector = 0; vector < full; ++vector) {
      prefetcher.advance();
      program.add(state, inputs.get(vector));
    }
    if (ragged) {
      Folded added = state;
      program.add(added, inputs.get(full));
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
      const int vectors = shape.vectors<Real>();
      if (needs_inputs) {
        Prefetcher<Real, Program::kInputs> prefetcher(work_.inputs,
                                                      load_inputs(first, shape).inputs, shape);
        const auto inputs = inputs_;
        for (int vector = 0; vector < vectors; ++vector) {
          prefetcher.advance();
          Values<V, Program::kGrads> kept{};
          keep(active, program.gradient(slopes, inputs.get(vector)), kept);
          grads.set(vector, kept);
        }
      } else {
        for (int vector = 0; vector < vectors; ++vector) {
          grads.set(vector, {});
        }
      }
      if constexpr (Program::kLabelled) {
        if (work_.target.data != nullptr) {
          labels_.patch(grads.vectors[0], first, shape,
                        select(active, program.label_gradient(slopes, target), V(0)));
        }
      }
      grads.store(work_.grads, place.grads, shape);
    }
  }

  const Work& work_;
  const Program& program_;
  Place place_;
  int rows_;
  bool across_;
  V counts_ = V(1);  // 0 for a row whose label is ignored
  Labels<Real> labels_;
  int64_t loaded_ = -1;  // the first column of `inputs_`
  InputViews<Real, Program::kInputs> inputs_;
  Tiles<Real, Program::kInputs> buffers_;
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
