// The rules for "all": every positive with every negative.
#pragma once

#include "ops/mining/steps/each_positive.h"

namespace lossops::mining {

// A hinge is linear where it is active, so it is enough to count the active triplets of each
// positive and each negative. With the positives sorted, that takes one search for a negative.
struct AllHinges {
  template <class Team, class Real>
  static LOSSOPS_INLINE Tally match(const Team& team, const Anchor<Real>& anchor,
                                    Positives<Real>& positives, int count) {
    int* first_for = positives.numbers;  // how many negatives have this as their first active one
    for (int rank = team.lane(); rank <= count; rank += team.size()) {
      first_for[rank] = 0;
    }
    team.sort(positives.items, count);

    double sum = 0;
    int64_t triplets = 0;
    const Cost cost = anchor.cost;
    anchor.place_negatives(
        team, positives.items, count,
        [&](Real to_negative, Real to_positive) {
          return cost.excess(to_positive, to_negative) <= 0;
        },
        [&](int index, Real distance, int inactive) {
          const int active = count - inactive;
          Team::increment_if(active > 0, first_for[inactive]);
          // A negative at infinity is never active.
          sum -= active * static_cast<double>(smaller(distance, std::numeric_limits<Real>::max()));
          triplets += active;
          if (anchor.slopes != nullptr) {
            anchor.slopes[index] -= static_cast<Real>(active);
          }
        });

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
        sweep</*kSlopes=*/false>(team, anchor, group, size, sum);
        continue;
      }
      const auto slopes = team.total(sweep</*kSlopes=*/true>(team, anchor, group, size, sum));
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
  // Adds the group's costs with this lane's negatives to `costs`. Returns each positive's slope.
  template <bool kSlopes, class Team, class Real>
  static LOSSOPS_INLINE Values<double, kGroup> sweep(const Team& team, const Anchor<Real>& anchor,
                                                     const Candidate<Real>* group, int size,
                                                     double& costs) {
    using V = typename Team::V;
    const Cost cost{anchor.cost.margin, /*soft=*/true};
    const int gap = team.size() * Team::kLanes;
    Values<double, kGroup> slopes{};
    for (int index = team.lane() * Team::kLanes; index < anchor.references;) {
      V run_of_costs(0);
      Values<V, kGroup> runs_of_slopes{};
      LOSSOPS_NO_UNROLL
      for (int turn = 0; turn < kRun && index < anchor.references; ++turn, index += gap) {
        const V distance = Team::read(anchor.distances + index);
        const V to_negative = select(Team::is_signed(distance), V(kInfinity<Real>), distance);
        V cost_of_negative(0);
        V slope_of_negative(0);
        LOSSOPS_UNROLL
        for (int i = 0; i < kGroup; ++i) {
          if (i < size) {
            const Values<V, 2> term =
                cost.value_and_slope(cost.excess(V(group[i].value), to_negative));
            cost_of_negative = cost_of_negative + term[0];
            slope_of_negative = slope_of_negative - term[1];
            runs_of_slopes[i] = runs_of_slopes[i] + term[1];
          }
        }
        run_of_costs = run_of_costs + cost_of_negative;
        if constexpr (kSlopes) {
          Team::write(anchor.slopes + index, Team::read(anchor.slopes + index) + slope_of_negative);
        }
      }
      costs += Team::sum_of_lanes(run_of_costs);
      LOSSOPS_UNROLL
      for (int i = 0; i < kGroup; ++i) {
        slopes[i] += Team::sum_of_lanes(runs_of_slopes[i]);
      }
    }
    return slopes;
  }
};

}  // namespace lossops::mining
