// The first look at an anchor's row of squares, which every kind of mining takes.
#pragma once

#include <limits>

#include "ops/mining/work.h"

namespace lossops::mining {

template <class Real>
inline constexpr Real kInfinity = std::numeric_limits<Real>::infinity();
template <class Real>
inline constexpr Real kNaN = std::numeric_limits<Real>::quiet_NaN();

inline constexpr int kNobody = std::numeric_limits<int>::max();

// A reference, and a number that ranks it. The nearest of several is the best by negated values.
template <class Real>
struct Candidate {
  Real value;
  int index;

  static LOSSOPS_INLINE Candidate nobody() { return {-kInfinity<Real>, kNobody}; }

  [[nodiscard]] LOSSOPS_INLINE bool exists() const { return index != kNobody; }

  // Ties go to the lowest index.
  [[nodiscard]] LOSSOPS_INLINE bool beats(const Candidate& other) const {
    return value > other.value || (value == other.value && index < other.index);
  }

  LOSSOPS_INLINE void consider(const Candidate& other) {
    if (other.beats(*this)) {
      *this = other;
    }
  }

  // The same, for less, where indices only rise.
  LOSSOPS_INLINE void consider_later(const Candidate& other) {
    if (other.value > value || !exists()) {
      *this = other;
    }
  }
};

// Values are squares.
template <class Real>
struct Survey {
  Candidate<Real> farthest_positive;
  Candidate<Real> nearest_negative;
  Candidate<Real> farthest_negative;
  bool has_nan;

  [[nodiscard]] LOSSOPS_INLINE bool has_triplets() const {
    return farthest_positive.exists() && nearest_negative.exists();
  }
};

// Also shows `visit` the index, role and square of each reference that falls to this lane.
template <class Team, class Real, class Visit>
LOSSOPS_INLINE Survey<Real> survey(const Team& team, const Tile<Real>& tile, int64_t row,
                                   Visit visit) {
  const Batch& batch = tile.batch;
  const int64_t anchor = tile.first + row;
  const int64_t label = batch.anchors.labels[anchor];
  const int twin = batch.twin_of(anchor);
  const auto references = static_cast<int>(batch.references.points.rows);
  const auto nobody = Candidate<Real>::nobody();
  Values<Candidate<Real>, 4> best{nobody, nobody, nobody, nobody};
  LOSSOPS_NO_UNROLL
  for (int index = team.lane(); index < references; index += team.size()) {
    const Role role = Batch::role_of(batch.references.labels[index] == label, index == twin);
    Real square = batch.square(anchor, index, tile.squares.sum(row, index));
    if (std::isnan(square) && role != Role::itself) {
      best[3] = {0, index};
      square = kInfinity<Real>;
    }
    if (role == Role::negative) {
      best[1].consider_later({-square, index});
      best[2].consider_later({square, index});
    } else if (role == Role::positive) {
      best[0].consider_later({square, index});
    }
    visit(index, role, square);
  }
  best = team.best(best);
  return {best[0], {-best[1].value, best[1].index}, best[2], best[3].exists()};
}

// The cost of one triplet, and its slope.
template <class Team, class Real>
LOSSOPS_INLINE Values<Real, 2> cost_of(const Cost& cost, Real to_positive, Real to_negative) {
  const auto term = cost.value_and_slope(typename Team::V(cost.excess(to_positive, to_negative)));
  return {Team::first_lane(term[0]), Team::first_lane(term[1])};
}

}  // namespace lossops::mining
