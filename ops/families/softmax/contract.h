// The row softmax family. With p the softmax of a row, and `mass` each class's weight times its
// share of the target, a formula is a linear function of two sums:
//
//   surprise = sum of mass * -log(p)          miss = sum of mass * (1 - p)
//
//   V value(V surprise, V miss)
//   Values<V, 2> slopes<V>()                  its two coefficients
//
// Note [The top class]
// In a confident row the top class has p close to 1, and both the loss and the gradient lie in
// 1 - p. So every sum keeps the classes that equal the row's maximum apart from the rest, and
// nothing is ever subtracted from 1.
#pragma once

#include "ops/families/rows/contract.h"

namespace lossops {

inline constexpr int kSoftmaxNotes = 4;

// The inputs are the first `kInputCount` of: logits, target probabilities, class weights. With the
// logits alone only the label has mass; otherwise every class may.
template <class Formula, int kInputCount>
struct SoftmaxProgram : RowProgram {
  // With e = exp(logit - peak), the sums of:
  enum : uint8_t {
    kRest,      // e, below the top
    kTies,      // 1, at the top
    kTopMass,   // mass, at the top
    kRestMass,  // mass, below the top
    kRestHit,   // mass * e, below the top
    kDepth,     // mass * (peak - logit)
    kAllSums,
  };
  enum : uint8_t { kPeak, kTopProbability, kPull, kTopSlope };

  static constexpr int kInputs = kInputCount;
  static constexpr bool kDense = kInputs > 1;
  static constexpr int kGrads = 1;
  static constexpr int kPeaks = 1;
  static constexpr int kSums = kDense ? kAllSums : kTopMass;
  static constexpr int kNotes = kSoftmaxNotes;
  static constexpr bool kLabelled = true;
  static constexpr const char* kName = Formula::kName;

  Formula formula;
  Constant kept;    // 1 - label smoothing
  Constant shared;  // label smoothing / classes

  template <class V>
  LOSSOPS_INLINE void raise(Values<V, 1>& peaks, const Values<V, kInputs>& x) const {
    peaks[0] = larger(peaks[0], x[0]);
  }

  template <class V, class Program>
  LOSSOPS_INLINE void rebase(State<V, Program>& state, const Values<V, 1>& peaks) const {
    auto& sums = state.sums;
    const auto moved = peaks[0] > state.peaks[0];
    const V rise = peaks[0] - state.peaks[0];
    const V decay = exp(-rise);
    sums[kRest] = select(moved, (sums[kRest] + sums[kTies]) * decay, sums[kRest]);
    sums[kTies] = select(moved, V(0), sums[kTies]);
    if constexpr (kDense) {
      const V mass = sums[kRestMass] + sums[kTopMass];
      sums[kDepth] = select(moved, sums[kDepth] + times(mass, rise), sums[kDepth]);
      sums[kRestHit] = select(moved, (sums[kRestHit] + sums[kTopMass]) * decay, sums[kRestHit]);
      sums[kRestMass] = select(moved, mass, sums[kRestMass]);
      sums[kTopMass] = select(moved, V(0), sums[kTopMass]);
    }
    state.peaks = peaks;
  }

  template <class V, class Program>
  LOSSOPS_INLINE void add(State<V, Program>& state, const Values<V, kInputs>& x) const {
    auto& sums = state.sums;
    const V shifted = x[0] - state.peaks[0];
    const auto top = shifted == V(0);
    sums[kRest] = select(top, sums[kRest], sums[kRest] + exp(shifted));
    sums[kTies] = select(top, sums[kTies] + V(1), sums[kTies]);
    if constexpr (kDense) {
      add_mass(sums, shifted, mass_of(x));
    }
  }

  template <class V>
  LOSSOPS_INLINE RowResult<V, kNotes> finish(const State<V, SoftmaxProgram>& state,
                                             const RowTarget<V>& target) const {
    Values<V, kAllSums> sums;
    LOSSOPS_UNROLL
    for (int i = 0; i < kAllSums; ++i) {
      sums[i] = i < kSums ? state.sums[i < kSums ? i : 0] : V(-0.0);  // unlike + 0, this folds away
    }
    const V peak = state.peaks[0];
    add_mass(sums, target.picked - peak, V(kept) * target.value);

    const V mass = sums[kTopMass] + sums[kRestMass];
    // A row of -inf has no top class, which only matters if it has mass.
    const V ties = select(mass == V(0) && sums[kTies] == V(0), V(1), sums[kTies]);
    const V others = sums[kRest] + (ties - V(1));
    const V top = reciprocal(others + V(1));
    const V top_miss = sums[kTopMass] * others * top;
    const V surprise = sums[kDepth] + mass * log_near(others + V(1), others);
    const V miss = top_miss + (sums[kRestMass] - sums[kRestHit] * top);
    const V hit = (sums[kTopMass] + sums[kRestHit]) * top;

    const auto by = formula.template slopes<V>();
    const V rest_pull = sums[kRestMass] * top;
    const V top_slope = by[0] * (rest_pull - top_miss) + by[1] * (rest_pull - top * miss);
    return {formula.value(surprise, miss), {peak, top, by[0] * mass + by[1] * hit, top_slope}};
  }

  // A class's gradient is e * (pull - mass * relief) - mass * drop.
  template <class V>
  struct Slopes {
    decltype(V() == V()) active;
    V peak, pull, relief, drop;
    decltype(V() == V()) confident;  // the top class has no tie, and `top_gradient` is its own
    V top_gradient;
  };

  template <class V>
  LOSSOPS_INLINE Slopes<V> prepare(const Values<V, kNotes>& notes, V scale) const {
    const auto by = formula.template slopes<V>();
    const V top = notes[kTopProbability];
    return {V(0) == V(0),  notes[kPeak], notes[kPull] * top * scale, by[1] * top * scale,
            by[0] * scale, top > V(0.5), notes[kTopSlope] * scale};
  }

  template <class V>
  LOSSOPS_INLINE Values<V, 1> gradient(const Slopes<V>& slopes, const Values<V, kInputs>& x) const {
    if constexpr (kDense) {
      return {class_gradient(slopes, x[0], mass_of(x))};
    } else {
      return {exp(x[0] - slopes.peak) * slopes.pull};
    }
  }

  template <class V>
  LOSSOPS_INLINE V label_gradient(const Slopes<V>& slopes, const RowTarget<V>& target) const {
    return class_gradient(slopes, target.picked, mass_of(V(1), target.value));
  }

  template <class V>
  LOSSOPS_INLINE V mass_of(V probability, V weight) const {
    return weight * (V(kept) * probability + V(shared));
  }

 private:
  template <class V>
  LOSSOPS_INLINE V mass_of(const Values<V, kInputs>& x) const {
    return mass_of(x[1], kInputs == 3 ? x[kInputs - 1] : V(1));
  }

  template <class V>
  static LOSSOPS_INLINE void add_mass(Values<V, kAllSums>& sums, V shifted, V mass) {
    const auto top = shifted == V(0);
    sums[kTopMass] = select(top, sums[kTopMass] + mass, sums[kTopMass]);
    sums[kRestMass] = select(top, sums[kRestMass], sums[kRestMass] + mass);
    sums[kRestHit] = select(top, sums[kRestHit], sums[kRestHit] + mass * exp(shifted));
    sums[kDepth] = select(mass == V(0), sums[kDepth], sums[kDepth] - mass * shifted);
  }

  template <class V>
  static LOSSOPS_INLINE V class_gradient(const Slopes<V>& slopes, V logit, V mass) {
    const V shifted = logit - slopes.peak;
    return select(slopes.confident && shifted == V(0), slopes.top_gradient,
                  exp(shifted) * (slopes.pull - mass * slopes.relief) - mass * slopes.drop);
  }
};

}  // namespace lossops
