// The rules for "all": every positive with every negative.
#pragma once

#include "ops/losses/batch_triplet/steps/each_positive.h"

namespace lossops::mining {

// A hinge is linear where it is active, so it is enough to count the active triplets of each
// positive and each negative. With the positives sorted, that takes one search for a negative.
struct AllHinges {
  template <class Team, class Real>
  static LOSSOPS_INLINE Tally match(const Team& team, const Anchor<Real>& anchor,
                                    Positives<Real>& positives, int count) {
    int* first_for = positives.numbers;  // how many negatives have this as their first active one
    for (int rank = team.lane(); rank < count; rank += team.size()) {
      first_for[rank] = 0;
    }
    team.sort(positives.items, count);

    double sum = 0;
    int64_t triplets = 0;
    anchor.each_negative(team, [&](int index, Real distance) {
      const int inactive = positives.leading(
          count, [&](Real to_positive) { return anchor.cost.excess(to_positive, distance) <= 0; });
      if (const int active = count - inactive; active > 0) {
        Team::increment(first_for[inactive]);
        sum -= active * static_cast<double>(distance);
        triplets += active;
        if (anchor.slopes != nullptr) {
          anchor.slopes[index] -= static_cast<Real>(active);
        }
      }
    });
    team.sync();

    const int piece = ceil_div(count, team.size());
    const int begin = smaller(count, team.lane() * piece);
    const int end = smaller(count, begin + piece);
    int in_piece = 0;
    for (int rank = begin; rank < end; ++rank) {
      in_piece += first_for[rank];
    }
    int active = team.running_total(in_piece).before;
    for (int rank = begin; rank < end; ++rank) {
      const Candidate<Real> positive = positives.items[rank];
      active += first_for[rank];
      sum += active * static_cast<double>(positive.value);
      if (anchor.slopes != nullptr) {
        anchor.slopes[positive.index] = static_cast<Real>(active);
      }
    }
    const auto counted = static_cast<double>(triplets);
    return {sum + counted * anchor.cost.margin.wide, counted};
  }
};

// A softplus has no such short cut: each triplet is evaluated, a few positives at a time.
struct AllSoft {
  static constexpr int kGroup = 8;
  static constexpr int kRun = 32;  // terms that are added before a sum moves to double

  template <class Team, class Real>
  static LOSSOPS_INLINE Tally match(const Team& team, const Anchor<Real>& anchor,
                                    Positives<Real>& positives, int count) {
    double sum = 0;
    for (int first = 0; first < count; first += kGroup) {
      const Candidate<Real>* group = positives.items + first;
      const int size = smaller(count - first, int{kGroup});
      if (anchor.slopes == nullptr) {
        const Values<double, kGroup> costs = sweep</*kSlopes=*/false>(team, anchor, group, size);
        LOSSOPS_UNROLL
        for (int i = 0; i < kGroup; ++i) {
          sum += costs[i];
        }
        continue;
      }
      const auto slopes = team.total(sweep</*kSlopes=*/true>(team, anchor, group, size));
      team.sync();
      LOSSOPS_UNROLL
      for (int i = 0; i < kGroup; ++i) {
        if (team.lane() == 0 && i < size) {
          anchor.slopes[group[i].index] = static_cast<Real>(slopes[i]);
        }
      }
      team.sync();
    }
    return {sum, static_cast<double>(count) * anchor.negatives};
  }

 private:
  // For each positive, the sum of the costs, or of the slopes, with this lane's negatives.
  template <bool kSlopes, class Team, class Real>
  static LOSSOPS_INLINE Values<double, kGroup> sweep(const Team& team, const Anchor<Real>& anchor,
                                                     const Candidate<Real>* group, int size) {
    using V = typename Team::V;
    const Cost cost{anchor.cost.margin, /*soft=*/true};
    const int gap = team.size() * Team::kLanes;
    Values<double, kGroup> sums{};
    for (int index = team.lane() * Team::kLanes; index < anchor.references;) {
      Values<V, kGroup> runs{};
      for (int turn = 0; turn < kRun && index < anchor.references; ++turn, index += gap) {
        const V to_negative = Team::load_unless_signed(anchor.distances + index, kInfinity<Real>);
        V of_negative(0);
        LOSSOPS_UNROLL
        for (int i = 0; i < kGroup; ++i) {
          if (i < size) {
            const V excess = cost.excess(V(group[i].value), to_negative);
            const V term = kSlopes ? cost.slope(excess) : cost.value(excess);
            runs[i] = runs[i] + term;
            of_negative = of_negative - term;
          }
        }
        if constexpr (kSlopes) {
          Team::add_to(anchor.slopes + index, of_negative);
        }
      }
      LOSSOPS_UNROLL
      for (int i = 0; i < kGroup; ++i) {
        sums[i] += Team::sum_of_lanes(runs[i]);
      }
    }
    return sums;
  }
};

}  // namespace lossops::mining
