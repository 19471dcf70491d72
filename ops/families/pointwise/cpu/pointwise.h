// The pointwise family on the CPU: forward, backward and both in one pass.
#pragma once

#include "ops/cpu/tile.h"
#include "ops/families/pointwise/contract.h"

namespace lossops {
namespace cpu {
inline namespace LOSSOPS_ISA {

template <class Real, class Formula>
class PointwiseSweep {
 public:
  PointwiseSweep(const Job& job, const Part<Formula>& part)
      : job_(job),
        formula_(part.formula),
        work_(part.work),
        scale_(job.gradients ? gradient_scale<Cells, Real>(job) : 0) {}

  [[nodiscard]] Sums run() const {
    const int64_t elements = work_.rows * work_.width;
    return sum_tasks(ceil_div(elements, kTaskElements), [&](int64_t task) {
      Sums sums{};
      const int64_t end = smaller(elements, (task + 1) * kTaskElements);
      for (int64_t next = task * kTaskElements; next < end;) {
        const int64_t column = next % work_.width;
        const auto columns = static_cast<int>(
            smaller<int64_t>(kTileVectors * V::kLanes, smaller(end - next, work_.width - column)));
        Place place(work_, next / work_.width);
        place.skip_columns(work_, column);
        run_tile(place, {columns, 1, false}, sums);
        next += columns;
      }
      return sums;
    });
  }

 private:
  static constexpr int kInputs = Formula::kInputs;
  static constexpr int kGrads = Formula::kGrads;
  using V = Vec<Real>;
  using Place = Row<kInputs, kGrads>;

  void run_tile(const Place& place, TileShape shape, Sums& sums) const {
    if constexpr (kGrads > 0) {
      if (job_.gradients) {
        return backward(place, shape, sums);
      }
    }
    Tiles<Real, 1> terms;
    if constexpr (Formula::kUnitSlopes) {
      if (work_.notes.data != nullptr) {
        Tiles<Real, 1> notes;
        sum_terms(place, shape, sums,
                  [&](const Formula& formula, int vector, const auto& x, V term) {
                    terms.set(vector, {term});
                    notes.set(vector, {note_of_slope(slopes_at(formula, x)[0])});
                  });
        notes.store(&work_.notes, {place.notes}, shape);
        return terms.store(&work_.terms, {place.terms}, shape);
      }
    }
    sum_terms(place, shape, sums,
              [&](const Formula& /*formula*/, int vector, const auto& /*x*/, V term) {
                terms.set(vector, {term});
              });
    terms.store(&work_.terms, {place.terms}, shape);
  }

  // Flattened, so that `visit` shares the formula's arithmetic.
  template <class Visit>
  __attribute__((flatten)) void sum_terms(const Place& place, TileShape shape, Sums& sums,
                                          Visit visit) const {
    Tiles<Real, kInputs> buffers;
    const auto inputs = buffers.load(work_.inputs, place.inputs, shape);
    Prefetcher<Real, kInputs> prefetcher(work_.inputs, place.inputs, shape);
    const Formula formula = formula_;  // a copy that no store can alias
    V loss(0);
    V weight(0);
    const auto add = [&](int vector, auto only_existing) {
      const auto x = inputs.get(vector);
      const V term = value_at(formula, x);
      loss = loss + only_existing(term);
      if constexpr (Formula::kCountedInput >= 0) {
        weight = weight + only_existing(weight_at(formula, x));
      }
      visit(formula, vector, x, term);
    };
    const int full = shape.columns / V::kLanes;
    for (int vector = 0; vector < full; ++vector) {
      prefetcher.advance();
      add(vector, [](V values) { return values; });
    }
    if (full < shape.vectors<Real>()) {
      add(full,
          [&](V values) { return select(V::first(shape.columns % V::kLanes), values, V(0)); });
    }
    sums.terms += loss.total().lanes[0];
    sums.weights += weight.total().lanes[0];
  }

  bool recall_slopes(const Place& place, TileShape shape, Tiles<Real, kGrads>& slopes) const {
    if constexpr (Formula::kUnitSlopes) {
      if (work_.notes.data != nullptr) {
        Tiles<Real, 1> buffer;
        const auto notes = buffer.load(&work_.notes, {place.notes}, shape);
        V others(0);
        for (int vector = 0; vector < shape.vectors<Real>(); ++vector) {
          const V note = notes.get(vector)[0];
          others = select(note == V(kOtherSlope), V(1), others);
          slopes.set(vector, slopes_of_note<kGrads>(note));
        }
        return others.total().lanes[0] == 0;
      }
    }
    return false;
  }

  void backward(const Place& place, TileShape shape, Sums& sums) const {
    Tiles<Real, kGrads> grads;
    if (!recall_slopes(place, shape, grads)) {
      sum_terms(place, shape, sums,
                [&](const Formula& formula, int vector, const auto& x, V /*term*/) {
                  grads.set(vector, slopes_at(formula, x));
                });
    }
    const V scale(scale_);
    Tiles<Real, 1> buffer;
    const TileView<Real> upstream =
        work_.upstream.data == nullptr
            ? TileView<Real>{reinterpret_cast<const char*>(&scale), 0}
            : load_tile(work_.upstream, place.upstream, shape, buffer.vectors[0]);
    for (auto& grad : grads.vectors) {
      for (int vector = 0; vector < shape.vectors<Real>(); ++vector) {
        grad[vector] = times(grad[vector], upstream[vector]);
      }
    }
    grads.store(work_.grads, place.grads, shape);
  }

  const Job& job_;
  const Formula& formula_;
  const Work& work_;
  Real scale_;
};

template <class Formula>
Sums sweep(const Job& job, const Part<Formula>& part) {
  return job.in_double ? PointwiseSweep<double, Formula>(job, part).run()
                       : PointwiseSweep<float, Formula>(job, part).run();
}

}  // namespace LOSSOPS_ISA
}  // namespace cpu

template <Backend kTarget, class Formula, class Side>
void PointwiseKernels<kTarget, Formula, Side>::run(const Job& job, const Part<Formula>& main,
                                                   const SideParts<Side>& sides) {
  if (is_done<cpu::Cells>(job)) {
    return;
  }
  cpu::Sums sums = cpu::sweep(job, main);
  if constexpr (SideParts<Side>::kCount > 0) {
    for (const Part<Side>& side : sides.parts) {
      sums.terms += cpu::sweep(job, side).terms;
    }
  }
  if (job.reduces) {
    write_total<cpu::Cells>(job, sums.terms, sums.weights);
  }
}

}  // namespace lossops
