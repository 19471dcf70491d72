// log_probs as a row program. It sums as Note [The top class] says, and leaves the rest to the
// formulas that it shares with the linear family.
#pragma once

#include "ops/families/rows/contract.h"
#include "ops/families/softmax/log_probs.h"
#include "ops/families/softmax/top_class.h"

namespace lossops {

// The kernels give a row one result and one upstream gradient, so its three travel in its stats.
struct LogProbStats {
  enum : uint8_t {
    kInputMax,  // This is the largest input. The next three are measured from its logit.
    kOthers,    // See RowSoftmax.
    kExpGap,    // See RowSoftmax.
    kLabelLogit,
    // Forward writes the outputs from here on, and backward is given their gradients instead.
    kLogProb,
    kEntropy,
    kLogsumexp,
    kIsTop1,
    kCount,
  };
};

// The soft cap is a template argument, as its tanh would slow the calls that have none.
template <bool kCapped>
struct LogProbs : RowProgram {
  // With e = exp(logit - row_max), these are the sums of:
  enum : uint8_t {
    kSumExpRest,  // e, below the top
    kMaxCount,    // 1, at the top
    kSumExpGap,   // e * (row_max - logit)
    kAllSums,
  };

  static constexpr int kInputs = 1;
  static constexpr int kGrads = 1;
  static constexpr int kMaxima = 1;
  static constexpr int kSums = kAllSums;
  static constexpr int kStats = LogProbStats::kCount;
  static constexpr bool kLabelled = true;
  static constexpr bool kWideRows = true;

  LogitTransform transform;
  bool is_shard;  // See Note [Shards of the classes].

  static LOSSOPS_INLINE const char* name() { return "log_probs"; }

  template <class V>
  LOSSOPS_INLINE void update_max(Array<V, 1>& maxima, const Array<V, 1>& x) const {
    maxima[0] = max(maxima[0], x[0]);
  }

  template <class V>
  LOSSOPS_INLINE void rescale(State<V, LogProbs>& state, const Array<V, 1>& maxima) const {
    auto& sums = state.sums;
    const auto moved = maxima[0] > state.maxima[0];
    const V shifted = shift(state.maxima[0], maxima[0]);
    const V decay = exp(shifted);
    rescale_exp(sums[kSumExpRest], sums[kMaxCount], moved, decay);
    sums[kSumExpGap] = select(
        moved, sums[kSumExpGap] * decay - mul_no_nan(sums[kSumExpRest], shifted), sums[kSumExpGap]);
    state.maxima = maxima;
  }

  template <class V>
  LOSSOPS_INLINE void add(State<V, LogProbs>& state, const Array<V, 1>& x) const {
    auto& sums = state.sums;
    const V shifted = shift(x[0], state.maxima[0]);
    add_exp(sums[kSumExpRest], sums[kMaxCount], shifted);
    sums[kSumExpGap] = fma_no_nan(exp(shifted), -shifted, sums[kSumExpGap]);
  }

  template <class V>
  LOSSOPS_INLINE RowResult<V, kStats> finish(const State<V, LogProbs>& state,
                                             const RowTarget<V>& target) const {
    const V input_max = state.maxima[0];
    Array<V, kStats> stats{input_max, state.sums[kSumExpRest] + (state.sums[kMaxCount] - V(1)),
                           state.sums[kSumExpGap], shift(target.picked, input_max)};
    const RowSoftmax<V> softmax = softmax_of(stats);
    stats[Stats::kLogProb] = -softmax.nll;
    stats[Stats::kEntropy] = softmax.entropy;
    stats[Stats::kLogsumexp] = softmax.logsumexp_from(is_shard ? V(0) : -logit_of(input_max));
    stats[Stats::kIsTop1] =
        select(target.picked >= input_max && is_finite(softmax.nll), V(1), V(0));
    LOSSOPS_UNROLL
    for (V& stat : stats.items) {
      stat = mul_no_nan(target.value, stat);  // An ignored row has a value of 0.
    }
    return {stats[Stats::kLogProb], stats};
  }

  template <class V>
  struct GradCoefs : LogitGradCoefs<V> {
    decltype(V() == V()) active;
    V input_max;
  };

  template <class V>
  LOSSOPS_INLINE GradCoefs<V> prepare(const Array<V, kStats>& stats, V scale) const {
    const V gain = scale * transform.gain<V>();
    const LossAndCoefs<V> row =
        log_prob_row(V(0), softmax_of(stats), gain * stats[Stats::kLogProb],
                     gain * stats[Stats::kEntropy], gain * stats[Stats::kLogsumexp]);
    return {row.coefs, V(0) == V(0), stats[Stats::kInputMax]};
  }

  template <class V>
  LOSSOPS_INLINE Array<V, 1> gradient(const GradCoefs<V>& coefs, const Array<V, 1>& x) const {
    return {damped(coefs.gradient(shift(x[0], coefs.input_max)), x[0])};
  }

  template <class V>
  LOSSOPS_INLINE V label_gradient(const GradCoefs<V>& coefs, const RowTarget<V>& target) const {
    return damped(coefs.label_gradient, target.picked);
  }

 private:
  using Stats = LogProbStats;

  template <class V>
  LOSSOPS_INLINE V logit_of(V x) const {
    return kCapped ? transform.capped_logit(x) : V(transform.scale) * x;
  }

  // Returns the logit of `x`, measured from that of `top`. It is exactly 0 if they are equal.
  template <class V>
  LOSSOPS_INLINE V shift(V x, V top) const {
    return kCapped ? select(x == top, V(0), logit_of(x) - logit_of(top)) : logit_of(x - top);
  }

  template <class V>
  LOSSOPS_INLINE V damped(V gradient, V x) const {
    return kCapped ? gradient * transform.capped_damping(logit_of(x)) : gradient;
  }

  template <class V>
  static LOSSOPS_INLINE RowSoftmax<V> softmax_of(const Array<V, kStats>& stats) {
    return {stats[Stats::kOthers], stats[Stats::kExpGap], stats[Stats::kLabelLogit]};
  }
};

}  // namespace lossops
