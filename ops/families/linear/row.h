// From the sums of one row to its results and to the coefficients of its gradient. Every path and
// back end ends here. V is a scalar: the row's own type on a GPU, and double on the CPU.
#pragma once

#include "ops/families/linear/args.h"
#include "ops/families/softmax/log_probs.h"

namespace lossops::linear {

// With m each class's weight times its share of the target, as in poly_loss:
//
//   loss = sum of m * (-log(p) + epsilon * (1 - p)) + z_loss * logsumexp^2
template <class V>
LOSSOPS_INLINE LossAndCoefs<V> loss_row(const Objective& objective, const RowSums<V>& row,
                                        const RowSoftmax<V>& softmax, V label_logit,
                                        V label_weight) {
  using Sums = RowSums<V>;
  const V epsilon(objective.epsilon);
  const V uniform(objective.uniform_share);
  const V own = label_weight * (V(objective.label_share) + uniform);
  const V rest = uniform * row.sums[Sums::kWeight];
  const V rest_p = uniform * row.sums[Sums::kWeightedExp] * softmax.exp_to_p;
  const V logsumexp = softmax.logsumexp_from(V(0));
  const V anchor_nll = is_finite(label_logit) ? softmax.nll : logsumexp;
  const V rest_nll = rest * anchor_nll + mul_no_nan(uniform, row.sums[Sums::kWeightedGap]);
  const V z_term = V(objective.z_loss) * logsumexp;
  const V loss = mul_no_nan(own, softmax.nll) + rest_nll +
                 epsilon * (own * softmax.one_minus_pt + (rest - rest_p)) + z_term * logsumexp;

  // The loss's derivative by the logsumexp has a part from the label, and one from all else.
  const V from_label = own * (V(1) + epsilon * softmax.pt);
  const V from_rest = rest + epsilon * rest_p + V(2) * z_term;
  const V left_out = objective.smooths_apart ? -uniform : V(0);
  return {loss,
          {row.offset, softmax.exp_to_p * (from_label + from_rest), V(0),
           -epsilon * uniform * softmax.exp_to_p, -uniform - left_out,
           softmax.pt * from_rest - softmax.one_minus_pt * from_label - left_out}};
}

// Returns a * b, which is never fused into a later subtraction. So equal logits stay equal.
template <class Real>
LOSSOPS_INLINE Real rounded_product(Real a, Real b) {
  const volatile Real product = a * b;
  return product;
}

template <class T, class Value>
LOSSOPS_INLINE void write_if_wanted(T* array, int64_t row, Value value) {
  if (array != nullptr) {
    array[row] = static_cast<T>(value);
  }
}

template <class Real>
LOSSOPS_INLINE void record_ignored(const Batch<Real>& batch, int64_t row) {
  write_if_wanted(batch.losses, row, 0);
  write_if_wanted(batch.weighted_losses, row, Array<double, 2>{});
  write_if_wanted(batch.entropy, row, 0);
  write_if_wanted(batch.logsumexp, row, 0);
  write_if_wanted(batch.is_top1, row, false);
  write_if_wanted(batch.max, row, 0);
  write_if_wanted(batch.row_scales, row, 0);
}

// What a kernel has found out about a row that counts.
template <class V>
struct RowSummary {
  RowSums<V> sums;
  V max;  // This is the largest logit but the label's.
  V label_logit;
};

// Records what only info_nce_loss asks for.
template <class V, class Real>
LOSSOPS_INLINE void record_for_pairs(const Batch<Real>& batch, int64_t row,
                                     const RowSummary<V>& summary, const RowSoftmax<V>& softmax) {
  using Sums = RowSums<V>;
  const Sums& sums = summary.sums;
  if (batch.pair_sums != nullptr) {
    batch.pair_sums[row].record_row(
        summary.label_logit,
        {static_cast<Real>(sums.offset), static_cast<Real>(sums.sums[Sums::kExp])}, 1);
  }
  if (batch.scale_grads != nullptr) {
    // The loss's derivative by log(scale) is the softmax's mean of logit - label_logit.
    const V gaps = mul_no_nan(sums.sums[Sums::kExp], sums.offset - summary.label_logit) -
                   sums.sums[Sums::kExpGap];
    batch.scale_grads[row] =
        gaps * softmax.exp_to_p / V(batch.logit_transform().scale) / batch.unit();
  }
}

// Returns the coefficients of the row of G. One thread of those that share the row
// `records` its results, with a row scale of 1.
template <class V, class Real>
LOSSOPS_INLINE LogitGradCoefs<V> finish_row(const Batch<Real>& batch, int64_t row, int label,
                                            const RowSummary<V>& summary, bool records) {
  const RowSoftmax<V> softmax(summary.sums, summary.label_logit);
  const V weight = batch.class_weight == nullptr ? 1 : batch.class_weight[label];
  const auto by = batch.grad_outputs == nullptr ? Array<Real, 3>{1, 0, 0} : batch.grad_outputs[row];
  const auto [loss, coefs] =
      batch.gives_log_probs
          ? log_prob_row<V>(summary.sums.offset, softmax, by[0], by[1], by[2])
          : loss_row(batch.objective, summary.sums, softmax, summary.label_logit, weight);
  if (records) {
    record_for_pairs(batch, row, summary, softmax);
    write_if_wanted(batch.losses, row, loss);
    write_if_wanted(batch.weighted_losses, row, Array<double, 2>{loss, weight});
    write_if_wanted(batch.entropy, row, softmax.entropy);
    const V row_max = max(summary.max, summary.label_logit);
    write_if_wanted(batch.max, row, row_max);
    write_if_wanted(batch.logsumexp, row,
                    softmax.logsumexp_from(batch.max == nullptr ? 0 : anchor_of(row_max)));
    write_if_wanted(batch.is_top1, row,
                    summary.max <= summary.label_logit && is_finite(softmax.nll));
    write_if_wanted(batch.row_scales, row, 1);
  }
  const V gain = batch.transform.template gain<V>() / batch.unit();
  return {coefs.offset,
          gain * coefs.exp_coef,
          gain * coefs.gap_coef,
          gain * coefs.weighted_exp_coef,
          gain * coefs.weight_coef,
          gain * coefs.label_gradient * batch.transform.damping(summary.label_logit)};
}

}  // namespace lossops::linear
