// What "semihard" and "all" share: both have triplets for each positive of an anchor. The positives
// are taken into fast memory, a roomful at a time, and a rule matches them with the negatives.
#pragma once

#include <type_traits>

#include "ops/losses/batch_triplet/steps/survey.h"

namespace lossops::mining {

// Distances are never negative, so their bits sort as they do.
template <class Real>
using Bits = std::conditional_t<sizeof(Real) == 4, unsigned, unsigned long long>;

template <class Real>
struct Positives {
  static constexpr int kCapacity = 8192 / sizeof(Real);

  Candidate<Real> items[kCapacity];  // values are distances
  // For the rule's use.
  int numbers[kCapacity];
  Bits<Real> bits[kCapacity];

  // How many of the first `count`, once sorted, have a distance for which `holds`.
  template <class Predicate>
  [[nodiscard]] LOSSOPS_INLINE int leading(int count, Predicate holds) const {
    int low = 0;
    LOSSOPS_NO_UNROLL
    for (; count > 1; count -= count / 2) {
      low += holds(items[low + count / 2].value) ? count / 2 : 0;
    }
    return low + (holds(items[low].value) ? 1 : 0);
  }
};

// An anchor that has triplets, no NaN, and no positive at infinity.
template <class Real>
struct Anchor {
  // By reference. A positive's has its sign bit set. The anchor itself and padding are at infinity.
  const Real* distances;
  Real* slopes;  // of the loss by each distance, starting at 0; null in forward
  int references;
  int twin;  // if it is at infinity
  Cost cost;
  Candidate<Real> farthest_negative;
  int negatives;  // that fall to this lane

  template <class Team, class Visit>
  LOSSOPS_INLINE void each_negative(const Team& team, Visit visit) const {
    LOSSOPS_NO_UNROLL
    for (int index = team.lane(); index < references; index += team.size()) {
      if (const Real distance = distances[index]; !std::signbit(distance) && index != twin) {
        visit(index, distance);
      }
    }
  }
};

// Rule::match(team, anchor, positives, count) adds to the slopes, and returns this lane's tally.
template <class Real, class Rule>
struct MineEachPositive {
  using Room = Positives<Real>;

  Tile<Real> tile;

  template <class Team>
  LOSSOPS_INLINE void operator()(const Team& team, int64_t row, Room& room) const {
    const Batch& batch = tile.batch;
    const auto references = static_cast<int>(batch.references.points.rows);
    Real* distances = tile.squares.row(row);
    Real* slopes = tile.pulls.data == nullptr ? nullptr : tile.pulls.row(row);
    const auto start = [&](int index, Real distance) {
      distances[index] = distance;
      if (slopes != nullptr) {
        slopes[index] = 0;
      }
    };
    int positives = 0;
    int negatives = 0;
    int twin = -1;
    const Survey<Real> found = survey(team, tile, row, [&](int index, Role role, Real square) {
      const Real distance = distance_of(batch.distance, square);
      if (role == Role::negative) {
        start(index, distance);
        ++negatives;
      } else if (role == Role::positive) {
        start(index, -distance);
        ++positives;
      } else {
        start(index, kInfinity<Real>);
        twin = index;
      }
    });
    for (int index = references + team.lane(); index < tile.squares.pitch; index += team.size()) {
      start(index, kInfinity<Real>);
    }
    team.sync();

    Tally tally{};
    if (found.has_triplets()) {
      const Candidate<Real> farthest{distance_of(batch.distance, found.farthest_negative.value),
                                     found.farthest_negative.index};
      if (!found.has_nan && found.farthest_positive.value < kInfinity<Real>) {
        const Anchor<Real> anchor{distances,  slopes,   references, twin,
                                  batch.cost, farthest, negatives};
        tally = match_all(team, anchor, positives, room);
        turn_slopes_into_pulls(team, tile.first + row, anchor);
      } else if (team.lane() == 0) {
        tally = {found.has_nan ? kNaN<Real> : kInfinity<Real> - farthest.value, 1};
        if (slopes != nullptr) {
          slopes[found.farthest_positive.index] = kNaN<Real>;  // for loss scaling to find
        }
      }
    }
    if (tile.tallies != nullptr) {
      tally = team.total(tally);
      if (team.lane() == 0) {
        tile.tallies[tile.first + row] = tally;
      }
    }
  }

 private:
  // `own` of the positives fall to this lane. They are taken lane by lane, a fixed order.
  template <class Team>
  static LOSSOPS_INLINE Tally match_all(const Team& team, const Anchor<Real>& anchor, int own,
                                        Room& room) {
    const auto [before, positives] = team.running_total(own);
    Tally tally{};
    int rank = before;
    int index = team.lane();
    for (int first = 0; first < positives; first += Room::kCapacity) {
      const int count = smaller(positives - first, int{Room::kCapacity});
      for (; rank < smaller(before + own, first + count); index += team.size()) {
        if (const Real distance = anchor.distances[index]; std::signbit(distance)) {
          room.items[rank++ - first] = {-distance, index};
        }
      }
      team.sync();
      const Tally more = Rule::match(team, anchor, room, count);
      tally = {tally[0] + more[0], tally[1] + more[1]};
      team.sync();
    }
    return tally;
  }

  template <class Team>
  LOSSOPS_INLINE void turn_slopes_into_pulls(const Team& team, int64_t index_of_anchor,
                                             const Anchor<Real>& anchor) const {
    if (anchor.slopes == nullptr) {
      return;
    }
    for (int index = team.lane(); index < anchor.references; index += team.size()) {
      const Real distance = std::fabs(anchor.distances[index]);
      if (const Real slope = anchor.slopes[index]; slope != 0) {
        anchor.slopes[index] = tile.batch.pull(index_of_anchor, index, distance, slope);
      }
    }
  }
};

}  // namespace lossops::mining
