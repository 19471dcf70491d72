// From a pair's sums to its loss and to its part of G. See Note [The symmetric loss].
#pragma once

#include "ops/families/linear/row.h"

namespace lossops::linear {

// Adds the sum of a key's column over some rows, which start at `first_row` of the batch.
template <class V, class Real>
LOSSOPS_INLINE void add_to_key(const Batch<Real>& batch, int64_t key, int64_t first_row,
                               ExpSum<V> part) {
  ExpSum<Real>& total = batch.pair_sums[key].of_key;
  if (first_row > 0) {
    part.merge({total.offset, total.sum});
  }
  total = {static_cast<Real>(part.offset), static_cast<Real>(part.sum)};
}

template <class V, class Real>
LOSSOPS_INLINE RowSoftmax<V> softmax_of(const ExpSum<Real>& negatives, const PairSums<Real>& pair) {
  RowSums<V> sums{rounded_product(negatives.offset, pair.logit_unit)};
  sums.sums[RowSums<V>::kExp] = negatives.sum;
  return {sums, rounded_product(pair.logit, pair.logit_unit)};
}

template <class V, class Real>
LOSSOPS_INLINE void finish_pair(const Batch<Real>& batch, const PairGrads<Real>& grads,
                                int64_t key) {
  const auto record = [&](const ScaledExps<Real>& side, V offset, V factor) {
    write_if_wanted(side.offsets, key, offset);
    write_if_wanted(side.factors, key, factor);
  };
  if (key >= batch.rows) {
    return record(grads.of_keys, infinity<V>(), 0);  // An extra key has no softmax.
  }
  const PairSums<Real> sums = batch.pair_sums[key];
  const RowSoftmax<V> of_query = softmax_of<V>(sums.of_query, sums);
  const RowSoftmax<V> of_key = softmax_of<V>(sums.of_key, sums);
  const V loss = (of_query.nll + of_key.nll) / 2;
  write_if_wanted(batch.losses, key, loss);
  write_if_wanted(batch.weighted_losses, key, Array<double, 2>{loss, 1});

  const V upstream = batch.grad_outputs == nullptr ? 1 : batch.grad_outputs[key][0];
  const V share = upstream * batch.transform.template gain<V>() / (2 * batch.unit());
  const V to_unit = sums.logit_unit / grads.logit_unit;
  record(grads.of_queries, sums.of_query.offset * to_unit, share * of_query.exp_to_p);
  record(grads.of_keys, sums.of_key.offset * to_unit, share * of_key.exp_to_p);
  write_if_wanted(grads.diagonal, key, -share * (of_query.one_minus_pt + of_key.one_minus_pt));
}

}  // namespace lossops::linear
