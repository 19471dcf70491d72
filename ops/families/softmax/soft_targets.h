// The gradient of a softmax loss by its target probabilities. The loss is linear in each class's
// mass, so a class's gradient is the loss that a unit of mass would have there.
#pragma once

#include "ops/families/softmax/contract.h"

namespace lossops {

// The inputs are the logits, the target probabilities and the class weights.
template <class Formula>
struct SoftTargetProgram : RowProgram {
  using Softmax = SoftmaxProgram<Formula, 1>;
  enum : uint8_t { kMax, kTopProbability, kTopComplement, kLogSum, kAllNotes };

  static constexpr int kInputs = 3;
  static constexpr int kGrads = 1;
  static constexpr int kPeaks = Softmax::kPeaks;
  static constexpr int kSums = Softmax::kSums;
  static constexpr int kNotes = kAllNotes;
  static constexpr bool kCommon = false;

  Softmax softmax;

  template <class V>
  LOSSOPS_INLINE void raise(Values<V, kPeaks>& peaks, const Values<V, kInputs>& x) const {
    softmax.raise(peaks, {x[0]});
  }

  template <class V>
  LOSSOPS_INLINE void rebase(State<V, SoftTargetProgram>& state,
                             const Values<V, kPeaks>& peaks) const {
    softmax.rebase(state, peaks);
  }

  template <class V>
  LOSSOPS_INLINE void add(State<V, SoftTargetProgram>& state, const Values<V, kInputs>& x) const {
    softmax.add(state, {x[0]});
  }

  // See Note [The top class].
  template <class V>
  LOSSOPS_INLINE RowResult<V, kNotes> finish(const State<V, SoftTargetProgram>& state,
                                             const RowTarget<V>& /*target*/) const {
    const V others = state.sums[Softmax::kRest] + (state.sums[Softmax::kTies] - V(1));
    const V top = reciprocal(others + V(1));
    return {V(0), {state.peaks[0], top, others * top, log_near(others + V(1), others)}};
  }

  template <class V>
  struct Slopes {
    decltype(V() == V()) active;
    Values<V, kNotes> notes;
    V scale;
  };

  template <class V>
  LOSSOPS_INLINE Slopes<V> prepare(const Values<V, kNotes>& notes, V scale) const {
    return {V(0) == V(0), notes, scale * V(softmax.kept)};
  }

  template <class V>
  LOSSOPS_INLINE Values<V, kGrads> gradient(const Slopes<V>& slopes,
                                            const Values<V, kInputs>& x) const {
    const auto [logit, probability, weight] = x.items;
    const auto& notes = slopes.notes;
    const V shifted = logit - notes[kMax];
    const V complement = select(shifted == V(0), notes[kTopComplement],
                                V(1) - exp(shifted) * notes[kTopProbability]);
    const V loss = softmax.formula.value(notes[kLogSum] - shifted, complement);
    // A class that has no mass and a logit of -inf takes no part in the loss.
    const auto masked = logit == -infinity<V>() && softmax.mass_of(probability, weight) == V(0);
    return {select(masked, V(0), slopes.scale * weight * loss)};
  }
};

}  // namespace lossops
