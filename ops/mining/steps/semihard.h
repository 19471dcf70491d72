// The rule for "semihard": each positive with the nearest negative beyond it, else the farthest.
#pragma once

#include "ops/mining/steps/each_positive.h"

namespace lossops::mining {

// The sorted positives cut the distances into intervals, each starting at a positive. The nearest
// negative of an interval serves that positive, and those before it whose intervals are empty.
struct Semihard {
  template <class Team, class Real>
  static LOSSOPS_INLINE Tally match(const Team& team, const Anchor<Real>& anchor,
                                    Positives<Real>& positives, int count) {
    constexpr Bits<Real> kEmpty = ~Bits<Real>{0};
    Bits<Real>* nearest = positives.bits;
    int* index_of_nearest = positives.numbers;
    for (int rank = team.lane(); rank < count; rank += team.size()) {
      nearest[rank] = kEmpty;
      index_of_nearest[rank] = kNobody;
    }
    team.sort(positives.items, count);

    anchor.place_negatives(
        team, positives.items, count,
        [](Real to_negative, Real to_positive) { return to_negative > to_positive; },
        [&](int index, Real distance, int nearer) {
          if (nearer > 0 &&
              Team::lower(nearest[nearer - 1], __builtin_bit_cast(Bits<Real>, distance))) {
            Team::replace_if(index_of_nearest[nearer - 1], index, [&](int held) {
              return held == kNobody ||
                     Candidate<Real>{-distance, index}.beats({-anchor.distances[held], held});
            });
          }
        });

    Tally tally{};
    const auto serve = [&](int rank, Candidate<Real> negative) {
      double slopes = 0;
      do {
        const Candidate<Real> positive = positives.items[rank];
        const Values<Real, 2> cost = cost_of<Team>(anchor.cost, positive.value, negative.value);
        tally = {tally[0] + cost[0], tally[1] + 1};
        slopes += cost[1];
        if (anchor.slopes != nullptr) {
          anchor.slopes[positive.index] = cost[1];
        }
        --rank;
      } while (rank >= 0 && nearest[rank] == kEmpty);
      if (anchor.slopes != nullptr) {
        anchor.slopes[negative.index] -= static_cast<Real>(slopes);
      }
    };
    for (int rank = team.lane(); rank < count; rank += team.size()) {
      if (const Bits<Real> bits = nearest[rank]; bits != kEmpty) {
        serve(rank, {__builtin_bit_cast(Real, bits), index_of_nearest[rank]});
      }
    }
    team.sync();  // the farthest negative may have served an interval too
    if (team.lane() == 0 && nearest[count - 1] == kEmpty) {
      serve(count - 1, anchor.farthest_negative);
    }
    return tally;
  }
};

}  // namespace lossops::mining
