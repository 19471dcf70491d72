// The rules for "all": every positive with every negative.
#pragma once

#include "ops/mining/row_ops/each_positive.h"

namespace lossops::mining {

// A hinge is linear where it is active, so it is enough to count the active triplets of each
// positive and each negative. With the positives sorted, that takes one search for a negative.
struct AllHinges {
  template <class ThreadGroup, class Real>
  static LOSSOPS_INLINE SumCount match(const ThreadGroup& group, const Anchor<Real>& anchor,
                                       Positives<Real>& positives, int count) {
    // Each counts the negatives whose first active positive has that rank.
    int* first_active_counts = positives.numbers;
    for (int rank = group.lane(); rank <= count; rank += group.size()) {
      first_active_counts[rank] = 0;
    }
    group.sort(positives.items, count);

    double sum = 0;
    int64_t triplets = 0;
    const Cost cost = anchor.cost;
    anchor.rank_negatives(
        group, positives.items, count,
        [&](Real to_negative, Real to_positive) {
          return cost.excess(to_positive, to_negative) <= 0;
        },
        [&](int index, Real distance, int inactive) {
          const int active = count - inactive;
          ThreadGroup::increment_if(active > 0, first_active_counts[inactive]);
          // A negative at infinity is never active.
          sum -= active * static_cast<double>(min(distance, std::numeric_limits<Real>::max()));
          triplets += active;
          if (anchor.derivatives != nullptr) {
            anchor.derivatives[index] -= static_cast<Real>(active);
          }
        });

    const int chunk = ceil_div(count, group.size());
    const int begin = min(count, group.lane() * chunk);
    const int end = min(count, begin + chunk);
    int in_chunk = 0;
    for (int rank = begin; rank < end; ++rank) {
      in_chunk += first_active_counts[rank];
    }
    int active = group.exclusive_scan(in_chunk).before;
    for (int rank = begin; rank < end; ++rank) {
      const Candidate<Real> positive = positives.items[rank];
      active += first_active_counts[rank];
      sum += active * static_cast<double>(positive.value);
      if (anchor.derivatives != nullptr) {
        anchor.derivatives[positive.index] = static_cast<Real>(active);
      }
    }
    const auto counted = static_cast<double>(triplets);
    return {sum + counted * anchor.cost.margin.f64, counted};
  }
};

// A softplus has no such short cut: each triplet is evaluated, a few positives at a time.
struct AllSoft {
  static constexpr int kSubset = 8;
  static constexpr int kRun = 32;  // This many terms are added before a sum moves to double.

  template <class ThreadGroup, class Real>
  static LOSSOPS_INLINE SumCount match(const ThreadGroup& group, const Anchor<Real>& anchor,
                                       Positives<Real>& positives, int count) {
    double sum = 0;
    for (int first = 0; first < count; first += kSubset) {
      const Candidate<Real>* subset = positives.items + first;
      const int size = min(count - first, int{kSubset});
      if (anchor.derivatives == nullptr) {
        sweep</*kDerivatives=*/false>(group, anchor, subset, size, sum);
        continue;
      }
      const auto derivatives =
          group.total(sweep</*kDerivatives=*/true>(group, anchor, subset, size, sum));
      group.sync();
      LOSSOPS_UNROLL
      for (int i = 0; i < kSubset; ++i) {
        if (group.lane() == 0 && i < size) {
          anchor.derivatives[subset[i].index] = static_cast<Real>(derivatives[i]);
        }
      }
      group.sync();
    }
    return {sum, static_cast<double>(count) * anchor.negatives};
  }

 private:
  // Adds the subset's costs with this lane's negatives to `costs`. Returns each positive's
  // derivative.
  template <bool kDerivatives, class ThreadGroup, class Real>
  static LOSSOPS_INLINE Array<double, kSubset> sweep(const ThreadGroup& group,
                                                     const Anchor<Real>& anchor,
                                                     const Candidate<Real>* subset, int size,
                                                     double& costs) {
    using V = typename ThreadGroup::V;
    const Cost cost{anchor.cost.margin, /*soft=*/true};
    const int gap = group.size() * ThreadGroup::kLanes;
    Array<double, kSubset> derivatives{};
    for (int index = group.lane() * ThreadGroup::kLanes; index < anchor.references;) {
      V run_of_costs(0);
      Array<V, kSubset> runs_of_derivatives{};
      LOSSOPS_NO_UNROLL
      for (int iteration = 0; iteration < kRun && index < anchor.references;
           ++iteration, index += gap) {
        const V distance = ThreadGroup::read(anchor.distances + index);
        const V to_negative =
            select(ThreadGroup::is_signed(distance), V(kInfinity<Real>), distance);
        V cost_of_negative(0);
        V derivative_of_negative(0);
        LOSSOPS_UNROLL
        for (int i = 0; i < kSubset; ++i) {
          if (i < size) {
            const Array<V, 2> term =
                cost.value_and_derivative(cost.excess(V(subset[i].value), to_negative));
            cost_of_negative = cost_of_negative + term[0];
            derivative_of_negative = derivative_of_negative - term[1];
            runs_of_derivatives[i] = runs_of_derivatives[i] + term[1];
          }
        }
        run_of_costs = run_of_costs + cost_of_negative;
        if constexpr (kDerivatives) {
          ThreadGroup::write(
              anchor.derivatives + index,
              ThreadGroup::read(anchor.derivatives + index) + derivative_of_negative);
        }
      }
      costs += ThreadGroup::sum_of_lanes(run_of_costs);
      LOSSOPS_UNROLL
      for (int i = 0; i < kSubset; ++i) {
        derivatives[i] += ThreadGroup::sum_of_lanes(runs_of_derivatives[i]);
      }
    }
    return derivatives;
  }
};

}  // namespace lossops::mining
