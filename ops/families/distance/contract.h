// The row distance family: distances between pairs of rows, then a formula on them.
//
// A formula sets kInputs (2 or 3), which gives the pairs (0, 1), then (0, 2) and (1, 2), and adds:
//
//   V value(V target, V distances...)
//   Values<V, pairs> slopes(V target, V distances...)   derivatives by the distances
#pragma once

#include "ops/families/distance/norms.h"
#include "ops/families/rows/contract.h"

namespace lossops {

LOSSOPS_ANYWHERE constexpr int pairs_of(int inputs) { return inputs * (inputs - 1) / 2; }
LOSSOPS_ANYWHERE constexpr int first_of_pair(int pair) { return pair / 2; }
LOSSOPS_ANYWHERE constexpr int second_of_pair(int pair) { return pair == 0 ? 1 : 2; }

template <class Norm, class Formula>
struct DistanceProgram : RowProgram {
  static constexpr int kInputs = Formula::kInputs;
  static constexpr int kGrads = kInputs;
  static constexpr int kPairs = pairs_of(kInputs);
  static constexpr int kPeaks = Norm::kScaled ? kPairs : 0;
  static constexpr int kSums = kPairs;
  static constexpr int kNotes = kPairs + kPeaks;  // each factor, then each distance if it is needed
  static constexpr bool kAlwaysDouble = Norm::kScaled;

  Norm norm;
  Formula formula;
  Constant eps;

  template <class V>
  LOSSOPS_INLINE void raise(Values<V, kPeaks>& peaks, const Values<V, kInputs>& x) const {
    LOSSOPS_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      peaks[pair] = larger(peaks[pair], norm.rank(difference(x, pair)));
    }
  }

  template <class V>
  LOSSOPS_INLINE void rebase(State<V, DistanceProgram>& state,
                             const Values<V, kPeaks>& peaks) const {
    LOSSOPS_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      state.sums[pair] = norm.rebase(state.sums[pair], state.peaks[pair], peaks[pair]);
    }
    state.peaks = peaks;
  }

  template <class V>
  LOSSOPS_INLINE void add(State<V, DistanceProgram>& state, const Values<V, kInputs>& x) const {
    LOSSOPS_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      state.sums[pair] = state.sums[pair] + norm.term(difference(x, pair), peak(state, pair));
    }
  }

  template <class V>
  LOSSOPS_INLINE RowResult<V, kNotes> finish(const State<V, DistanceProgram>& state,
                                             const RowTarget<V>& target) const {
    Values<V, kPairs> distances;
    RowResult<V, kNotes> result;
    LOSSOPS_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      const auto [distance, factor] = norm.finish(state.sums[pair], peak(state, pair));
      distances[pair] = distance;
      result.notes[pair] = factor;
      if constexpr (Norm::kScaled) {
        result.notes[kPairs + pair] = distance;
      }
    }
    result.term = spread([&](auto... d) { return formula.value(target.value, d...); }, distances);
    const auto slopes =
        spread([&](auto... d) { return formula.slopes(target.value, d...); }, distances);
    LOSSOPS_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      result.notes[pair] = times(slopes[pair], result.notes[pair]);
    }
    return result;
  }

  template <class V>
  struct Slopes {
    decltype(V() == V()) active;
    Values<V, kNotes> notes;
  };

  template <class V>
  LOSSOPS_INLINE Slopes<V> prepare(Values<V, kNotes> notes, V scale) const {
    V size = V(0);
    LOSSOPS_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      notes[pair] = times(notes[pair], scale);
      size = size + abs(notes[pair]);
    }
    return {size != V(0), notes};
  }

  template <class V>
  LOSSOPS_INLINE Values<V, kGrads> gradient(const Slopes<V>& slopes,
                                            const Values<V, kInputs>& x) const {
    Values<V, kPairs> pulls;
    LOSSOPS_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      const V distance = slopes.notes[kPeaks + pair];  // only a scaled norm looks at it
      pulls[pair] = times(slopes.notes[pair], norm.direction(difference(x, pair), distance));
    }
    if constexpr (kInputs == 2) {
      return {pulls[0], -pulls[0]};
    } else {
      return {pulls[0] + pulls[1], pulls[2] - pulls[0], -pulls[1] - pulls[2]};
    }
  }

 private:
  template <class V>
  LOSSOPS_INLINE V difference(const Values<V, kInputs>& x, int pair) const {
    return x[first_of_pair(pair)] - x[second_of_pair(pair)] + V(eps);
  }

  template <class V>
  static LOSSOPS_INLINE V peak(const State<V, DistanceProgram>& state, int pair) {
    return state.peaks[Norm::kScaled ? pair : 0];
  }
};

}  // namespace lossops
