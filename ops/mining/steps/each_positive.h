// What "semihard" and "all" share: both have triplets for each positive of an anchor. The positives
// are taken into fast memory, a roomful at a time, and a rule matches them with the negatives.
#pragma once

#include <type_traits>

#include "ops/mining/steps/survey.h"

namespace lossops::mining {

// Distances are never negative, so their bits sort as they do.
template <class Real>
using Bits = std::conditional_t<sizeof(Real) == 4, unsigned, unsigned long long>;

template <class Real>
struct Positives {
  static constexpr int kCapacity = 8192 / sizeof(Real);

  Candidate<Real> items[kCapacity];  // values are distances
  // For the rule's use.
  int numbers[kCapacity + 1];
  Bits<Real> bits[kCapacity];
};

// An anchor that has triplets, no NaN, and no positive at infinity.
template <class Real>
struct Anchor {
  // By reference. A positive's has its sign bit set. The anchor itself and padding are at infinity.
  const Real* distances;
  Real* slopes;  // of the loss by each distance, starting at 0; null if not wanted
  int references;
  int twin;  // if it is at infinity
  Cost cost;
  Candidate<Real> farthest_negative;
  int negatives;  // that fall to this lane

  // Shows `visit` each of this lane's negatives: its index, its distance, and how many of the
  // `count` sorted positives it follows. Several searches run side by side, to hide their latency.
  template <class Team, class Follows, class Visit>
  LOSSOPS_INLINE void place_negatives(const Team& team, const Candidate<Real>* sorted, int count,
                                      Follows follows, Visit visit) const {
    constexpr int kSearches = Team::kInFlight;
    LOSSOPS_NO_UNROLL
    for (int first = team.lane(); first < references; first += kSearches * team.size()) {
      Values<Real, kSearches> own;
      Values<int, kSearches> places{};
      LOSSOPS_UNROLL
      for (int i = 0; i < kSearches; ++i) {
        const int index = first + i * team.size();
        own[i] = index < references && index != twin ? distances[index] : -1;
      }
      LOSSOPS_NO_UNROLL
      for (int left = count; left > 0; left = left == 1 ? 0 : left - left / 2) {
        const int stride = left == 1 ? 1 : left / 2;
        const Candidate<Real>* probes = sorted + left / 2;
        LOSSOPS_UNROLL
        for (int i = 0; i < kSearches; ++i) {
          places[i] += stride & -static_cast<int>(follows(own[i], probes[places[i]].value));
        }
      }
      LOSSOPS_UNROLL
      for (int i = 0; i < kSearches; ++i) {
        if (!std::signbit(own[i])) {
          visit(first + i * team.size(), own[i], places[i]);
        }
      }
    }
    team.sync();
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
    int positives = 0;
    int negatives = 0;
    int twin = -1;
    const Survey<Real> found = survey(team, tile, row, [&](int index, Role role, Real square) {
      if (role == Role::negative) {
        distances[index] = square;
        ++negatives;
      } else if (role == Role::positive) {
        distances[index] = -square;
        ++positives;
      } else {
        distances[index] = kInfinity<Real>;
        twin = index;
      }
    });
    for (int index = references + team.lane(); index < tile.squares.pitch; index += team.size()) {
      distances[index] = kInfinity<Real>;
    }
    team.sync();
    using V = typename Team::V;
    const int gap = team.size() * Team::kLanes;
    for (int index = team.lane() * Team::kLanes; index < tile.squares.pitch; index += gap) {
      const V square = Team::read(distances + index);
      const V distance = distance_of(batch.distance, abs(square));
      Team::write(distances + index, select(Team::is_signed(square), -distance, distance));
      if (slopes != nullptr) {
        Team::write(slopes + index, V(0));
      }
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
    const Batch& batch = tile.batch;
    if (batch.distance == Distance::cosine) {  // whose pulls are its slopes, but for zero vectors
      for (int index = team.lane(); index < anchor.references; index += team.size()) {
        if (batch.has_zero(index_of_anchor, index)) {
          anchor.slopes[index] = 0;
        }
      }
      return;
    }
    const int gap = team.size() * Team::kLanes;
    for (int index = team.lane() * Team::kLanes; index < anchor.references; index += gap) {
      Real* at = anchor.slopes + index;
      Team::write(
          at, pull_of(batch.distance, abs(Team::read(anchor.distances + index)), Team::read(at)));
    }
  }
};

// Where the anchors are their own references, a pair's two pulls act on the same two points. Their
// sum in both places lets one pass over the pulls give the whole gradient.
template <class Real>
struct MergePulls {
  static constexpr int kRows = 8;  // that a team takes, so that it uses what it reads of a column

  Planes<Real> pulls;
  int64_t size;

  template <class Team>
  LOSSOPS_INLINE void operator()(const Team& team, int64_t strip) const {
    const int64_t first = strip * kRows;
    for (int64_t column = first + team.lane(); column < size; column += team.size()) {
      Values<Real, kRows> sums;
      LOSSOPS_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const int64_t row = first + i;
        sums[i] = row < column ? pulls.row(row)[column] + pulls.row(column)[row] : 0;
      }
      LOSSOPS_UNROLL
      for (int i = 0; i < kRows; ++i) {
        if (const int64_t row = first + i; row < column) {
          pulls.row(row)[column] = pulls.row(column)[row] = sums[i];
        }
      }
    }
  }
};

}  // namespace lossops::mining
