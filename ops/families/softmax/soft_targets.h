// The gradient of a softmax loss by its target probabilities. The loss is linear in each class's
// target weight, so a class's gradient is the loss that a weight of 1 would have there.
#pragma once

#include "ops/families/softmax/contract.h"

namespace lossops {

// The inputs are the logits, the target probabilities and the class weights.
template <class Formula>
struct SoftTargetProgram : RowProgram {
  using Softmax = SoftmaxProgram<Formula, 1>;
  enum : uint8_t { kRowMax, kTopProbability, kTopComplement, kLogSum, kAllStats };

  static constexpr int kInputs = 3;
  static constexpr int kGrads = 1;
  static constexpr int kMaxima = Softmax::kMaxima;
  static constexpr int kSums = Softmax::kSums;
  static constexpr int kStats = kAllStats;
  static constexpr bool kSpecializeDtypes = false;

  Softmax softmax;

  template <class V>
  LOSSOPS_INLINE void update_max(Array<V, kMaxima>& maxima, const Array<V, kInputs>& x) const {
    softmax.update_max(maxima, {x[0]});
  }

  template <class V>
  LOSSOPS_INLINE void rescale(State<V, SoftTargetProgram>& state,
                              const Array<V, kMaxima>& maxima) const {
    softmax.rescale(state, maxima);
  }

  template <class V>
  LOSSOPS_INLINE void add(State<V, SoftTargetProgram>& state, const Array<V, kInputs>& x) const {
    softmax.add(state, {x[0]});
  }

  // See Note [The top class].
  template <class V>
  LOSSOPS_INLINE RowResult<V, kStats> finish(const State<V, SoftTargetProgram>& state,
                                             const RowTarget<V>& /*target*/) const {
    const V others = state.sums[Softmax::kSumExpRest] + (state.sums[Softmax::kMaxCount] - V(1));
    const V top = reciprocal(others + V(1));
    return {V(0), {state.maxima[0], top, others * top, accurate_log(others + V(1), others)}};
  }

  template <class V>
  struct GradCoefs {
    decltype(V() == V()) active;
    Array<V, kStats> stats;
    V scale;
  };

  template <class V>
  LOSSOPS_INLINE GradCoefs<V> prepare(const Array<V, kStats>& stats, V scale) const {
    return {V(0) == V(0), stats, scale * V(softmax.label_share)};
  }

  template <class V>
  LOSSOPS_INLINE Array<V, kGrads> gradient(const GradCoefs<V>& coefs,
                                           const Array<V, kInputs>& x) const {
    const auto [logit, probability, weight] = x.items;
    const auto& stats = coefs.stats;
    const V shifted = logit - stats[kRowMax];
    const V complement = select(shifted == V(0), stats[kTopComplement],
                                V(1) - exp(shifted) * stats[kTopProbability]);
    // A class that has no target weight and a logit of -inf has no nll, as in the composite.
    const auto masked =
        logit == -infinity<V>() && softmax.target_weight_of(probability, weight) == V(0);
    const V loss = softmax.formula.value(select(masked, V(0), stats[kLogSum] - shifted),
                                         select(masked, V(1), complement));
    return {coefs.scale * weight * loss};
  }
};

}  // namespace lossops
