// The rule for "semihard": each positive with the nearest negative beyond it, else the farthest.
#pragma once

#include "ops/mining/row_ops/each_positive.h"

namespace lossops::mining {

// The sorted positives cut the distances into intervals, each starting at a positive. The nearest
// negative of an interval serves that positive, and those before it whose intervals are empty.
struct Semihard {
  template <class ThreadGroup, class Real>
  static LOSSOPS_INLINE SumCount match(const ThreadGroup& group, const Anchor<Real>& anchor,
                                       Positives<Real>& positives, int count) {
    constexpr Bits<Real> kEmpty = ~Bits<Real>{0};
    Bits<Real>* nearest = positives.bits;
    int* index_of_nearest = positives.numbers;
    for (int rank = group.lane(); rank < count; rank += group.size()) {
      nearest[rank] = kEmpty;
      index_of_nearest[rank] = kNone;
    }
    group.sort(positives.items, count);

    anchor.rank_negatives(
        group, positives.items, count,
        [](Real to_negative, Real to_positive) { return to_negative > to_positive; },
        [&](int index, Real distance, int nearer) {
          if (nearer > 0 &&
              ThreadGroup::lower(nearest[nearer - 1], __builtin_bit_cast(Bits<Real>, distance))) {
            ThreadGroup::replace_if(index_of_nearest[nearer - 1], index, [&](int held) {
              return held == kNone ||
                     Candidate<Real>{-distance, index}.beats({-anchor.distances[held], held});
            });
          }
        });

    SumCount sum_count{};
    const auto serve = [&](int rank, Candidate<Real> negative) {
      double derivatives = 0;
      do {
        const Candidate<Real> positive = positives.items[rank];
        const Array<Real, 2> cost =
            cost_of<ThreadGroup>(anchor.cost, positive.value, negative.value);
        sum_count = {sum_count[0] + cost[0], sum_count[1] + 1};
        derivatives += cost[1];
        if (anchor.derivatives != nullptr) {
          anchor.derivatives[positive.index] = cost[1];
        }
        --rank;
      } while (rank >= 0 && nearest[rank] == kEmpty);
      if (anchor.derivatives != nullptr) {
        anchor.derivatives[negative.index] -= static_cast<Real>(derivatives);
      }
    };
    for (int rank = group.lane(); rank < count; rank += group.size()) {
      if (const Bits<Real> bits = nearest[rank]; bits != kEmpty) {
        serve(rank, {__builtin_bit_cast(Real, bits), index_of_nearest[rank]});
      }
    }
    group.sync();  // The farthest negative may have served an interval too.
    if (group.lane() == 0 && nearest[count - 1] == kEmpty) {
      serve(count - 1, anchor.farthest_negative);
    }
    return sum_count;
  }
};

}  // namespace lossops::mining
