// The first pass over an anchor's squared distances, which every kind of mining takes.
#pragma once

#include <limits>

#include "ops/kernel/candidate.h"
#include "ops/mining/args.h"

namespace lossops::mining {

template <class Real>
inline constexpr Real kNaN = std::numeric_limits<Real>::quiet_NaN();

// The candidates' values are squared distances.
template <class Real>
struct RowExtremes {
  Candidate<Real> farthest_positive;
  Candidate<Real> nearest_negative;
  Candidate<Real> farthest_negative;
  bool has_nan;

  [[nodiscard]] LOSSOPS_INLINE bool has_triplets() const {
    return farthest_positive.exists() && nearest_negative.exists();
  }
};

// This also shows `visit` the index, role and squared distance of each reference that falls to this
// lane.
template <class ThreadGroup, class Real, class Visit>
LOSSOPS_INLINE RowExtremes<Real> find_extremes(const ThreadGroup& group, const Tile<Real>& tile,
                                               int64_t row, Visit visit) {
  const Batch& batch = tile.batch;
  const int64_t anchor = tile.first + row;
  const int64_t label = batch.anchors.labels[anchor];
  const int self_index = batch.self_index_of(anchor);
  const auto references = static_cast<int>(batch.references.points.rows());
  const auto none = Candidate<Real>::none();
  Array<Candidate<Real>, 4> best{none, none, none, none};
  LOSSOPS_NO_UNROLL
  for (int index = group.lane(); index < references; index += group.size()) {
    const Role role = Batch::role_of(batch.references.labels[index] == label, index == self_index);
    Real sq_dist = batch.sq_dist(anchor, index, tile.sq_dists.sum(row, index));
    if (std::isnan(sq_dist) && role != Role::itself) {
      best[3] = {0, index};
      sq_dist = kInfinity<Real>;
    }
    if (role == Role::negative) {
      best[1].consider_later({-sq_dist, index});
      best[2].consider_later({sq_dist, index});
    } else if (role == Role::positive) {
      best[0].consider_later({sq_dist, index});
    }
    visit(index, role, sq_dist);
  }
  best = group.best(best);
  return {best[0], {-best[1].value, best[1].index}, best[2], best[3].exists()};
}

// Returns the cost of one triplet, and its derivative.
template <class ThreadGroup, class Real>
LOSSOPS_INLINE Array<Real, 2> cost_of(const Cost& cost, Real to_positive, Real to_negative) {
  const auto term =
      cost.value_and_derivative(typename ThreadGroup::V(cost.excess(to_positive, to_negative)));
  return {ThreadGroup::first_lane(term[0]), ThreadGroup::first_lane(term[1])};
}

}  // namespace lossops::mining
