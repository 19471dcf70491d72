// The row softmax family. With p the softmax of a row, and target_weight each class's weight times
// its share of the target, a formula is a linear function of two sums over the classes:
//
//   nll = sum of target_weight * -log(p)        one_minus_pt = sum of target_weight * (1 - p)
#pragma once

#include "ops/families/rows/contract.h"
#include "ops/families/softmax/top_class.h"

namespace lossops {

// A formula's derivatives are its two coefficients. Its name is for the message about a bad label.
template <class Formula>
concept IsSoftmaxFormula = requires(const Formula formula, double nll, double one_minus_pt) {
  { formula.name() } -> std::convertible_to<const char*>;
  { formula.value(nll, one_minus_pt) } -> std::same_as<double>;
  { formula.template derivatives<double>() } -> std::same_as<Array<double, 2>>;
};

inline constexpr int kSoftmaxStats = 4;

// The inputs are the first `kInputCount` of: logits, target probabilities, class weights. With the
// logits alone only the label has a target weight; otherwise every class may.
template <class Formula, int kInputCount>
struct SoftmaxProgram : RowProgram {
  // With e = exp(logit - row_max), these are the sums of:
  enum : uint8_t {
    kSumExpRest,       // e, below the top
    kMaxCount,         // 1, at the top
    kTopWeight,        // target_weight, at the top
    kRestWeight,       // target_weight, below the top
    kRestWeightedExp,  // target_weight * e, below the top
    kWeightedGap,      // target_weight * (row_max - logit)
    kAllSums,
  };
  enum : uint8_t { kRowMax, kTopProbability, kExpCoef, kTopDerivative };

  static constexpr int kInputs = kInputCount;
  static constexpr bool kDense = kInputs > 1;
  static constexpr int kGrads = 1;
  static constexpr int kMaxima = 1;
  static constexpr int kSums = kDense ? kAllSums : kTopWeight;
  static constexpr int kStats = kSoftmaxStats;
  static constexpr bool kLabelled = true;

  Formula formula;
  Scalar label_share;    // This is 1 - label_smoothing.
  Scalar uniform_share;  // This is label_smoothing / classes.

  [[nodiscard]] LOSSOPS_INLINE const char* name() const { return formula.name(); }

  template <class V>
  LOSSOPS_INLINE void update_max(Array<V, 1>& maxima, const Array<V, kInputs>& x) const {
    maxima[0] = max(maxima[0], x[0]);
  }

  template <class V, class Program>
  LOSSOPS_INLINE void rescale(State<V, Program>& state, const Array<V, 1>& maxima) const {
    auto& sums = state.sums;
    const auto moved = maxima[0] > state.maxima[0];
    const V rise = maxima[0] - state.maxima[0];
    const V decay = exp(-rise);
    rescale_exp(sums[kSumExpRest], sums[kMaxCount], moved, decay);
    if constexpr (kDense) {
      const V target_weight = sums[kRestWeight] + sums[kTopWeight];
      sums[kWeightedGap] =
          select(moved, sums[kWeightedGap] + mul_no_nan(target_weight, rise), sums[kWeightedGap]);
      sums[kRestWeightedExp] = select(moved, (sums[kRestWeightedExp] + sums[kTopWeight]) * decay,
                                      sums[kRestWeightedExp]);
      sums[kRestWeight] = select(moved, target_weight, sums[kRestWeight]);
      sums[kTopWeight] = select(moved, V(0), sums[kTopWeight]);
    }
    state.maxima = maxima;
  }

  template <class V, class Program>
  LOSSOPS_INLINE void add(State<V, Program>& state, const Array<V, kInputs>& x) const {
    auto& sums = state.sums;
    const V shifted = x[0] - state.maxima[0];
    add_exp(sums[kSumExpRest], sums[kMaxCount], shifted);
    if constexpr (kDense) {
      add_target_weight(sums, shifted, target_weight_of(x));
    }
  }

  template <class V>
  LOSSOPS_INLINE RowResult<V, kStats> finish(const State<V, SoftmaxProgram>& state,
                                             const RowTarget<V>& target) const {
    Array<V, kAllSums> sums;
    LOSSOPS_UNROLL
    for (int i = 0; i < kAllSums; ++i) {
      // Adding -0, unlike adding 0, is optimised away.
      sums[i] = i < kSums ? state.sums[i < kSums ? i : 0] : V(-0.0);
    }
    const V row_max = state.maxima[0];
    add_target_weight(sums, target.picked - row_max, V(label_share) * target.value);

    const V target_weight = sums[kTopWeight] + sums[kRestWeight];
    // A row of -inf has no top class, which only matters if it has a target weight.
    const V max_count =
        select(target_weight == V(0) && sums[kMaxCount] == V(0), V(1), sums[kMaxCount]);
    const V others = sums[kSumExpRest] + (max_count - V(1));
    const V top = reciprocal(others + V(1));
    const V top_one_minus_pt = sums[kTopWeight] * others * top;
    const V nll = sums[kWeightedGap] + target_weight * accurate_log(others + V(1), others);
    const V one_minus_pt = top_one_minus_pt + (sums[kRestWeight] - sums[kRestWeightedExp] * top);
    const V pt = (sums[kTopWeight] + sums[kRestWeightedExp]) * top;

    const auto derivatives = formula.template derivatives<V>();
    const V rest_share = sums[kRestWeight] * top;
    const V top_derivative = derivatives[0] * (rest_share - top_one_minus_pt) +
                             derivatives[1] * (rest_share - top * one_minus_pt);
    return {formula.value(nll, one_minus_pt),
            {row_max, top, derivatives[0] * target_weight + derivatives[1] * pt, top_derivative}};
  }

  // A class's gradient is e * (exp_coef - target_weight * poly_coef) - target_weight * target_coef.
  template <class V>
  struct GradCoefs {
    decltype(V() == V()) active;
    V row_max, exp_coef, poly_coef, target_coef;
    // The top class has no tie, and `top_gradient` is its gradient.
    decltype(V() == V()) confident;
    V top_gradient;
  };

  template <class V>
  LOSSOPS_INLINE GradCoefs<V> prepare(const Array<V, kStats>& stats, V scale) const {
    const auto derivatives = formula.template derivatives<V>();
    const V top = stats[kTopProbability];
    return {V(0) == V(0),
            stats[kRowMax],
            stats[kExpCoef] * top * scale,
            derivatives[1] * top * scale,
            derivatives[0] * scale,
            top > V(0.5),
            stats[kTopDerivative] * scale};
  }

  template <class V>
  LOSSOPS_INLINE Array<V, 1> gradient(const GradCoefs<V>& coefs, const Array<V, kInputs>& x) const {
    if constexpr (kDense) {
      return {class_gradient(coefs, x[0], target_weight_of(x))};
    } else {
      return {exp(x[0] - coefs.row_max) * coefs.exp_coef};
    }
  }

  template <class V>
  LOSSOPS_INLINE V label_gradient(const GradCoefs<V>& coefs, const RowTarget<V>& target) const {
    return class_gradient(coefs, target.picked, target_weight_of(V(1), target.value));
  }

  template <class V>
  LOSSOPS_INLINE V target_weight_of(V probability, V weight) const {
    return weight * (V(label_share) * probability + V(uniform_share));
  }

 private:
  template <class V>
  LOSSOPS_INLINE V target_weight_of(const Array<V, kInputs>& x) const {
    return target_weight_of(x[1], kInputs == 3 ? x[kInputs - 1] : V(1));
  }

  template <class V>
  static LOSSOPS_INLINE void add_target_weight(Array<V, kAllSums>& sums, V shifted,
                                               V target_weight) {
    const auto top = shifted == V(0);
    sums[kTopWeight] = select(top, sums[kTopWeight] + target_weight, sums[kTopWeight]);
    sums[kRestWeight] = select(top, sums[kRestWeight], sums[kRestWeight] + target_weight);
    sums[kRestWeightedExp] =
        select(top, sums[kRestWeightedExp], sums[kRestWeightedExp] + target_weight * exp(shifted));
    sums[kWeightedGap] = select(target_weight == V(0), sums[kWeightedGap],
                                sums[kWeightedGap] - target_weight * shifted);
  }

  template <class V>
  static LOSSOPS_INLINE V class_gradient(const GradCoefs<V>& coefs, V logit, V target_weight) {
    const V shifted = logit - coefs.row_max;
    return select(coefs.confident && shifted == V(0), coefs.top_gradient,
                  exp(shifted) * (coefs.exp_coef - target_weight * coefs.poly_coef) -
                      target_weight * coefs.target_coef);
  }
};

}  // namespace lossops
