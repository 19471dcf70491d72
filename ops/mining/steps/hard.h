// Each anchor's farthest positive and nearest negative.
#pragma once

#include "ops/mining/steps/survey.h"

namespace lossops::mining {

// For one lane to call.
template <class Team, class Real>
LOSSOPS_INLINE void record_hardest(const Tile<Real>& tile, int64_t row, const Survey<Real>& found) {
  const Batch& batch = tile.batch;
  const int64_t anchor = tile.first + row;
  const Values<int, 2> indices{found.farthest_positive.index, found.nearest_negative.index};
  Tally tally{};
  Values<Real, 2> pulls{};
  if (found.has_triplets()) {
    const Real to_positive =
        found.has_nan ? kNaN<Real> : distance_of(batch.distance, found.farthest_positive.value);
    const Real to_negative = distance_of(batch.distance, found.nearest_negative.value);
    const Values<Real, 2> cost = cost_of<Team>(batch.cost, to_positive, to_negative);
    // A loss that is not finite shows in the gradients, where loss scaling looks for it.
    const Real slope = std::isfinite(cost[0]) ? cost[1] : kNaN<Real>;
    tally = {cost[0], 1};
    const auto pull = [&](int index, Real distance, Real by_distance) {
      using V = typename Team::V;
      const V of_pair = pull_of(batch.distance, V(distance), V(by_distance));
      return batch.has_zero(anchor, index) ? 0 : Team::first_lane(of_pair);
    };
    pulls = {pull(indices[0], to_positive, slope), pull(indices[1], to_negative, -slope)};
  }
  if (tile.tallies != nullptr) {
    tile.tallies[anchor] = tally;
  }
  if (tile.choices.indices != nullptr) {
    LOSSOPS_UNROLL
    for (int i = 0; i < 2; ++i) {
      tile.choices.indices[2 * anchor + i] = pulls[i] == 0 ? kNobody : indices[i];
      tile.choices.pulls[2 * anchor + i] = pulls[i];
    }
  }
}

template <class Real>
struct MineHard {
  Tile<Real> tile;

  template <class Team>
  LOSSOPS_INLINE void operator()(const Team& team, int64_t row) const {
    if (tile.pending != nullptr && tile.pending[row] == 0) {
      return;
    }
    const Survey<Real> found = survey(team, tile, row, [](int, Role, Real) {});
    if (team.lane() == 0) {
      record_hardest<Team>(tile, row, found);
    }
  }
};

}  // namespace lossops::mining
