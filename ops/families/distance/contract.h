// The row distance family: distances between pairs of rows, then a formula on them.
#pragma once

#include "ops/families/distance/norms.h"
#include "ops/families/rows/contract.h"
#include "ops/math/formula.h"

namespace lossops {

LOSSOPS_ANYWHERE constexpr int pairs_of(int inputs) { return inputs * (inputs - 1) / 2; }
LOSSOPS_ANYWHERE constexpr int first_of_pair(int pair) { return pair / 2; }
LOSSOPS_ANYWHERE constexpr int second_of_pair(int pair) { return pair == 0 ? 1 : 2; }

// Two inputs give the pair (0, 1), and a third adds (0, 2) and (1, 2). A formula takes the row's
// target and each pair's distance, and gives the derivatives by the distances.
template <class Formula>
concept IsDistanceFormula =
    (Formula::kInputs == 2 || Formula::kInputs == 3) &&
    HasValueAndDerivatives<Formula, 1 + pairs_of(Formula::kInputs), pairs_of(Formula::kInputs)>;

template <class Norm, class Formula>
struct DistanceProgram : RowProgram {
  static constexpr int kInputs = Formula::kInputs;
  static constexpr int kGrads = kInputs;
  static constexpr int kPairs = pairs_of(kInputs);
  static constexpr int kMaxima = Norm::kScaled ? kPairs : 0;
  static constexpr int kSums = kPairs;
  // The stats are each pair's factor, and then its distance if the norm needs that.
  static constexpr int kStats = kPairs + kMaxima;
  static constexpr bool kAlwaysDouble = Norm::kScaled;

  Norm norm;
  Formula formula;
  Scalar eps;

  template <class V>
  LOSSOPS_INLINE void update_max(Array<V, kMaxima>& maxima, const Array<V, kInputs>& x) const {
    LOSSOPS_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      maxima[pair] = max(maxima[pair], norm.rank(difference(x, pair)));
    }
  }

  template <class V>
  LOSSOPS_INLINE void rescale(State<V, DistanceProgram>& state,
                              const Array<V, kMaxima>& maxima) const {
    LOSSOPS_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      state.sums[pair] = norm.rescale(state.sums[pair], state.maxima[pair], maxima[pair]);
    }
    state.maxima = maxima;
  }

  template <class V>
  LOSSOPS_INLINE void add(State<V, DistanceProgram>& state, const Array<V, kInputs>& x) const {
    LOSSOPS_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      state.sums[pair] = state.sums[pair] + norm.term(difference(x, pair), row_max(state, pair));
    }
  }

  template <class V>
  LOSSOPS_INLINE RowResult<V, kStats> finish(const State<V, DistanceProgram>& state,
                                             const RowTarget<V>& target) const {
    Array<V, kPairs> distances;
    RowResult<V, kStats> result;
    LOSSOPS_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      const auto [distance, factor] = norm.finish(state.sums[pair], row_max(state, pair));
      distances[pair] = distance;
      result.stats[pair] = factor;
      if constexpr (Norm::kScaled) {
        result.stats[kPairs + pair] = distance;
      }
    }
    result.term = apply([&](auto... d) { return formula.value(target.value, d...); }, distances);
    const auto derivatives =
        apply([&](auto... d) { return formula.derivatives(target.value, d...); }, distances);
    LOSSOPS_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      result.stats[pair] = mul_no_nan(derivatives[pair], result.stats[pair]);
    }
    return result;
  }

  template <class V>
  struct GradCoefs {
    decltype(V() == V()) active;
    Array<V, kStats> stats;
  };

  template <class V>
  LOSSOPS_INLINE GradCoefs<V> prepare(Array<V, kStats> stats, V scale) const {
    V size = V(0);
    LOSSOPS_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      stats[pair] = mul_no_nan(stats[pair], scale);
      size = size + abs(stats[pair]);
    }
    return {size != V(0), stats};
  }

  template <class V>
  LOSSOPS_INLINE Array<V, kGrads> gradient(const GradCoefs<V>& coefs,
                                           const Array<V, kInputs>& x) const {
    Array<V, kPairs> pair_grads;
    LOSSOPS_UNROLL
    for (int pair = 0; pair < kPairs; ++pair) {
      const V distance = coefs.stats[kMaxima + pair];  // Only a scaled norm looks at the distance.
      pair_grads[pair] =
          mul_no_nan(coefs.stats[pair], norm.direction(difference(x, pair), distance));
    }
    if constexpr (kInputs == 2) {
      return {pair_grads[0], -pair_grads[0]};
    } else {
      return {pair_grads[0] + pair_grads[1], pair_grads[2] - pair_grads[0],
              -pair_grads[1] - pair_grads[2]};
    }
  }

 private:
  template <class V>
  LOSSOPS_INLINE V difference(const Array<V, kInputs>& x, int pair) const {
    return x[first_of_pair(pair)] - x[second_of_pair(pair)] + V(eps);
  }

  template <class V>
  static LOSSOPS_INLINE V row_max(const State<V, DistanceProgram>& state, int pair) {
    return state.maxima[Norm::kScaled ? pair : 0];
  }
};

}  // namespace lossops
