// distillation_loss as row programs. Input 0 is the student's logits, whose softmax is p, and input
// 1 the teacher's, whose softmax is q. A row's target is its mask.
#pragma once

#include "ops/families/rows/contract.h"
#include "ops/families/softmax/top_class.h"

namespace lossops {

struct Distillation : RowProgram {
  // These are the positions of the stats. Each of the first three has two: the student's value,
  // and then the teacher's.
  enum : uint8_t {
    kInputMax = 0,
    kLogTotal = 2,  // This is logsumexp - row_max.
    kOthers = 4,    // This is the sum of exp(logit - row_max), less 1.
    kMean = 6,      // A gradient subtracts this mean under p from each class's log ratio.
    kCounts,        // This is 0 if the row is masked.
    kAllStats,
  };

  static constexpr int kInputs = 2;
  static constexpr int kGrads = 1;
  static constexpr int kStats = kAllStats;
  static constexpr bool kMasked = true;
  static constexpr bool kWideRows = true;

  Scalar inverse_temperature;

  // Returns both logits of a class, measured from their rows' largest.
  template <class V, int kCount>
  LOSSOPS_INLINE Array<V, 2> shifted(const Array<V, 2>& x, const Array<V, kCount>& maxima) const {
    const V scale(inverse_temperature);
    return {(x[0] - maxima[0]) * scale, (x[1] - maxima[1]) * scale};
  }
};

// KL(q || p) or, if `reverse`, KL(p || q). Below, the two are KL(a || b).
struct KlDivergence : Distillation {
  // With e = exp(logit - row_max), these are the sums of:
  enum : uint8_t {
    kSumExpRest = 0,  // e, below the top
    kMaxCount = 2,    // 1, at the top
    kSumExpGap = 4,   // a's e times the difference of the shifted logits
    kAllSums,
  };

  static constexpr int kMaxima = 2;
  static constexpr int kSums = kAllSums;

  bool reverse;

  template <class V>
  LOSSOPS_INLINE void update_max(Array<V, 2>& maxima, const Array<V, 2>& x) const {
    maxima = max_of(maxima, x);
  }

  template <class V>
  LOSSOPS_INLINE void rescale(State<V, KlDivergence>& state, const Array<V, 2>& maxima) const {
    auto& sums = state.sums;
    const Array<V, 2> fall = shifted(state.maxima, maxima);
    const Array<V, 2> decay{exp(fall[0]), exp(fall[1])};
    const auto moved = [&](int i) { return maxima[i] > state.maxima[i]; };
    LOSSOPS_UNROLL
    for (int i = 0; i < 2; ++i) {
      rescale_exp(sums[kSumExpRest + i], sums[kMaxCount + i], moved(i), decay[i]);
    }
    const V total = of_a(sums, kSumExpRest) + of_a(sums, kMaxCount);
    sums[kSumExpGap] = mul_no_nan(of_a(decay), sums[kSumExpGap]) + mul_no_nan(total, gap(fall));
    state.maxima = maxima;
  }

  template <class V>
  LOSSOPS_INLINE void add(State<V, KlDivergence>& state, const Array<V, 2>& x) const {
    auto& sums = state.sums;
    const Array<V, 2> logits = shifted(x, state.maxima);
    LOSSOPS_UNROLL
    for (int i = 0; i < 2; ++i) {
      add_exp(sums[kSumExpRest + i], sums[kMaxCount + i], logits[i]);
    }
    const Array<V, 2> e{exp(logits[0]), exp(logits[1])};
    sums[kSumExpGap] = fma_no_nan(of_a(e), gap(logits), sums[kSumExpGap]);
  }

  template <class V>
  LOSSOPS_INLINE RowResult<V, kStats> finish(const State<V, KlDivergence>& state,
                                             const RowTarget<V>& mask) const {
    Array<V, kStats> stats;
    LOSSOPS_UNROLL
    for (int i = 0; i < 2; ++i) {
      const V others = state.sums[kSumExpRest + i] + (state.sums[kMaxCount + i] - V(1));
      stats[kInputMax + i] = state.maxima[i];
      stats[kLogTotal + i] = accurate_log(V(1) + others, others);
      stats[kOthers + i] = others;
    }
    // One logarithm of the totals' ratio rounds less than a difference of two.
    const Array<V, 2> others{stats[kOthers], stats[kOthers + 1]};
    const V top = reciprocal(V(1) + of_a(others));
    const V log_ratio =
        accurate_log((V(1) + (reverse ? others[1] : others[0])) * top, -gap(others) * top);
    stats[kMean] = state.sums[kSumExpGap] * top;
    stats[kCounts] = mask.value;
    return {mul_no_nan(mask.value, stats[kMean] + log_ratio), stats};
  }

  template <class V>
  struct GradCoefs {
    decltype(V() == V()) active;
    Array<V, 2> maxima;
    Array<V, 2> exp_coefs;
    V mean;
    V top_gradient;  // This is p - q for a class that is at the top of both.
  };

  template <class V>
  LOSSOPS_INLINE GradCoefs<V> prepare(const Array<V, kStats>& stats, V scale) const {
    const V gain = scale * V(inverse_temperature);
    const V p_top = reciprocal(V(1) + stats[kOthers]);
    const V q_top = reciprocal(V(1) + stats[kOthers + 1]);
    return {stats[kCounts] != V(0),
            {stats[kInputMax], stats[kInputMax + 1]},
            {gain * p_top, gain * q_top},
            stats[kMean],
            gain * ((stats[kOthers + 1] - stats[kOthers]) * p_top * q_top)};
  }

  template <class V>
  LOSSOPS_INLINE Array<V, 1> gradient(const GradCoefs<V>& coefs, const Array<V, 2>& x) const {
    const Array<V, 2> logits = shifted(x, coefs.maxima);
    const V p = exp(logits[0]) * coefs.exp_coefs[0];
    if (reverse) {
      return {mul_no_nan(p, gap(logits) - coefs.mean)};
    }
    return {select(logits[0] == V(0) && logits[1] == V(0), coefs.top_gradient,
                   p - exp(logits[1]) * coefs.exp_coefs[1])};
  }

 private:
  template <class V, int kCount>
  LOSSOPS_INLINE V of_a(const Array<V, kCount>& values, int first = 0) const {
    return reverse ? values[first] : values[first + 1];
  }

  // Returns a's value less b's.
  template <class V>
  LOSSOPS_INLINE V gap(const Array<V, 2>& values) const {
    const V difference = values[0] - values[1];
    return reverse ? difference : -difference;
  }
};

// A class's two probabilities, and the logarithms of their ratios to m.
template <class V>
struct MixtureTerms {
  Array<V, 2> probabilities;
  Array<V, 2> log_ratios;

  // Returns this class's part of KL(p || m) or KL(q || m).
  [[nodiscard]] LOSSOPS_INLINE V divergence(int i) const {
    return mul_no_nan(probabilities[i], log_ratios[i]);
  }
};

// beta * KL(q || m) + (1 - beta) * KL(p || m), with m = beta * q + (1 - beta) * p. A class's m
// needs both logsumexps, so this runs on the stats of KlDivergence.
struct JsDivergence : Distillation {
  static constexpr int kSums = 2;  // These are KL(p || m) and KL(q || m).
  static constexpr int kEarlierStats = kOthers;

  Scalar student_share;
  Scalar teacher_share;

  // Everything is measured from the larger probability, so that m never underflows.
  template <class V>
  LOSSOPS_INLINE MixtureTerms<V> terms(V log_p, V log_q) const {
    const auto p_is_larger = log_p - log_q > V(0);
    const V distance = smooth_abs(log_p - log_q);
    const V ratio = exp(-distance);
    const V larger = exp(select(p_is_larger, log_p, log_q));
    const V smaller = mul_no_nan(larger, ratio);
    const V larger_share = select(p_is_larger, V(student_share), V(teacher_share));
    const V smaller_share = select(p_is_larger, V(teacher_share), V(student_share));
    const V log_ratio = -accurate_log(larger_share + smaller_share * ratio,
                                      smaller_share * expm1(-distance, ratio));
    return {{select(p_is_larger, larger, smaller), select(p_is_larger, smaller, larger)},
            {select(p_is_larger, log_ratio, log_ratio - distance),
             select(p_is_larger, log_ratio - distance, log_ratio)}};
  }

  template <class V>
  LOSSOPS_INLINE V value(V student_divergence, V teacher_divergence) const {
    return V(student_share) * student_divergence + V(teacher_share) * teacher_divergence;
  }

  template <class V>
  LOSSOPS_INLINE void add(State<V, JsDivergence>& state, const Array<V, 2>& x) const {
    const MixtureTerms<V> mixture = terms_of(x, state.earlier);
    state.sums = {state.sums[0] + mixture.divergence(0), state.sums[1] + mixture.divergence(1)};
  }

  template <class V>
  LOSSOPS_INLINE RowResult<V, kStats> finish(const State<V, JsDivergence>& state,
                                             const RowTarget<V>& mask) const {
    const auto& earlier = state.earlier;
    return {
        mul_no_nan(mask.value, value(state.sums[0], state.sums[1])),
        {earlier[0], earlier[1], earlier[2], earlier[3], V(0), V(0), state.sums[0], mask.value}};
  }

  template <class V>
  struct GradCoefs {
    decltype(V() == V()) active;
    Array<V, kStats> stats;
    V gain;
  };

  template <class V>
  LOSSOPS_INLINE GradCoefs<V> prepare(const Array<V, kStats>& stats, V scale) const {
    return {stats[kCounts] != V(0), stats, scale * V(inverse_temperature) * V(student_share)};
  }

  template <class V>
  LOSSOPS_INLINE Array<V, 1> gradient(const GradCoefs<V>& coefs, const Array<V, 2>& x) const {
    const MixtureTerms<V> mixture = terms_of(x, coefs.stats);
    return {mul_no_nan(mixture.probabilities[0],
                       coefs.gain * (mixture.log_ratios[0] - coefs.stats[kMean]))};
  }

 private:
  template <class V, int kCount>
  LOSSOPS_INLINE MixtureTerms<V> terms_of(const Array<V, 2>& x,
                                          const Array<V, kCount>& stats) const {
    const Array<V, 2> logits = shifted(x, stats);
    return terms(logits[0] - stats[kLogTotal], logits[1] - stats[kLogTotal + 1]);
  }
};

}  // namespace lossops
