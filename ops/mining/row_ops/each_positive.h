// What "semihard" and "all" share: both have triplets for each positive of an anchor. The positives
// are taken into fast memory, as many at a time as fit, and a rule matches them with the negatives.
#pragma once

#include <type_traits>

#include "ops/mining/row_ops/extremes.h"

namespace lossops::mining {

// Distances are never negative, so their bits sort as they do.
template <class Real>
using Bits = std::conditional_t<sizeof(Real) == 4, unsigned, unsigned long long>;

template <class Real>
struct Positives {
  static constexpr int kCapacity = 8192 / sizeof(Real);

  Candidate<Real> items[kCapacity];  // The values are distances.
  // A rule may use these two arrays as it likes.
  int numbers[kCapacity + 1];
  Bits<Real> bits[kCapacity];
};

// An anchor that has triplets, no NaN, and no positive at infinity.
template <class Real>
struct Anchor {
  // Each reference has a distance. A positive's has its sign bit set. The anchor itself and padding
  // are at infinity.
  const Real* distances;
  // These are the loss's, by each distance. They start at 0, or are null if they are not wanted.
  Real* derivatives;
  int references;
  int self_index;  // This reference is at infinity because it is the anchor.
  Cost cost;
  Candidate<Real> farthest_negative;
  int negatives;  // This many negatives fall to this lane.

  // Shows `visit` each of this lane's negatives: its index, its distance, and how many of the
  // `count` sorted positives it follows. Several searches run side by side, to hide their latency.
  template <class ThreadGroup, class Follows, class Visit>
  LOSSOPS_INLINE void rank_negatives(const ThreadGroup& group, const Candidate<Real>* sorted,
                                     int count, Follows follows, Visit visit) const {
    constexpr int kSearches = ThreadGroup::kInFlight;
    LOSSOPS_NO_UNROLL
    for (int first = group.lane(); first < references; first += kSearches * group.size()) {
      Array<Real, kSearches> own;
      Array<int, kSearches> positions{};
      LOSSOPS_UNROLL
      for (int i = 0; i < kSearches; ++i) {
        const int index = first + i * group.size();
        own[i] = index < references && index != self_index ? distances[index] : -1;
      }
      LOSSOPS_NO_UNROLL
      for (int left = count; left > 0; left = left == 1 ? 0 : left - left / 2) {
        const int stride = left == 1 ? 1 : left / 2;
        const Candidate<Real>* probes = sorted + left / 2;
        LOSSOPS_UNROLL
        for (int i = 0; i < kSearches; ++i) {
          positions[i] += stride & -static_cast<int>(follows(own[i], probes[positions[i]].value));
        }
      }
      LOSSOPS_UNROLL
      for (int i = 0; i < kSearches; ++i) {
        if (!std::signbit(own[i])) {
          visit(first + i * group.size(), own[i], positions[i]);
        }
      }
    }
    group.sync();
  }
};

// Rule::match(group, anchor, positives, count) adds to the derivatives, and returns this lane's
// SumCount.
template <class Real, class Rule>
struct MineEachPositive {
  using SharedStorage = Positives<Real>;

  Tile<Real> tile;

  template <class ThreadGroup>
  LOSSOPS_INLINE void operator()(const ThreadGroup& group, int64_t row,
                                 SharedStorage& storage) const {
    const Batch& batch = tile.batch;
    const auto references = static_cast<int>(batch.references.points.rows());
    Real* distances = tile.sq_dists.row(row);
    Real* derivatives = tile.pair_grads.data == nullptr ? nullptr : tile.pair_grads.row(row);
    int positives = 0;
    int negatives = 0;
    int self_index = -1;
    const RowExtremes<Real> found =
        find_extremes(group, tile, row, [&](int index, Role role, Real sq_dist) {
          if (role == Role::negative) {
            distances[index] = sq_dist;
            ++negatives;
          } else if (role == Role::positive) {
            distances[index] = -sq_dist;
            ++positives;
          } else {
            distances[index] = kInfinity<Real>;
            self_index = index;
          }
        });
    for (int index = references + group.lane(); index < tile.sq_dists.pitch;
         index += group.size()) {
      distances[index] = kInfinity<Real>;
    }
    group.sync();
    using V = typename ThreadGroup::V;
    const int gap = group.size() * ThreadGroup::kLanes;
    for (int index = group.lane() * ThreadGroup::kLanes; index < tile.sq_dists.pitch;
         index += gap) {
      const V sq_dist = ThreadGroup::read(distances + index);
      const V distance = distance_of(batch.distance, abs(sq_dist));
      ThreadGroup::write(distances + index,
                         select(ThreadGroup::is_signed(sq_dist), -distance, distance));
      if (derivatives != nullptr) {
        ThreadGroup::write(derivatives + index, V(0));
      }
    }
    group.sync();

    SumCount sum_count{};
    if (found.has_triplets()) {
      const Candidate<Real> farthest{distance_of(batch.distance, found.farthest_negative.value),
                                     found.farthest_negative.index};
      if (!found.has_nan && found.farthest_positive.value < kInfinity<Real>) {
        const Anchor<Real> anchor{distances,  derivatives, references, self_index,
                                  batch.cost, farthest,    negatives};
        sum_count = match_all(group, anchor, positives, storage);
        convert_to_pair_grads(group, tile.first + row, anchor);
      } else if (group.lane() == 0) {
        sum_count = {found.has_nan ? kNaN<Real> : kInfinity<Real> - farthest.value, 1};
        if (derivatives != nullptr) {
          // Loss scaling looks for this NaN.
          derivatives[found.farthest_positive.index] = kNaN<Real>;
        }
      }
    }
    if (tile.sum_counts != nullptr) {
      sum_count = group.total(sum_count);
      if (group.lane() == 0) {
        tile.sum_counts[tile.first + row] = sum_count;
      }
    }
  }

 private:
  // `own` of the positives fall to this lane. They are taken lane by lane, a fixed order.
  template <class ThreadGroup>
  static LOSSOPS_INLINE SumCount match_all(const ThreadGroup& group, const Anchor<Real>& anchor,
                                           int own, SharedStorage& storage) {
    const auto [before, positives] = group.exclusive_scan(own);
    SumCount sum_count{};
    int rank = before;
    int index = group.lane();
    for (int first = 0; first < positives; first += SharedStorage::kCapacity) {
      const int count = min(positives - first, int{SharedStorage::kCapacity});
      for (; rank < min(before + own, first + count); index += group.size()) {
        if (const Real distance = anchor.distances[index]; std::signbit(distance)) {
          storage.items[rank++ - first] = {-distance, index};
        }
      }
      group.sync();
      const SumCount more = Rule::match(group, anchor, storage, count);
      sum_count = {sum_count[0] + more[0], sum_count[1] + more[1]};
      group.sync();
    }
    return sum_count;
  }

  template <class ThreadGroup>
  LOSSOPS_INLINE void convert_to_pair_grads(const ThreadGroup& group, int64_t index_of_anchor,
                                            const Anchor<Real>& anchor) const {
    if (anchor.derivatives == nullptr) {
      return;
    }
    const Batch& batch = tile.batch;
    // Its pair_grads are its derivatives, but for zero vectors.
    if (batch.distance == Distance::cosine) {
      for (int index = group.lane(); index < anchor.references; index += group.size()) {
        if (batch.has_zero(index_of_anchor, index)) {
          anchor.derivatives[index] = 0;
        }
      }
      return;
    }
    const int gap = group.size() * ThreadGroup::kLanes;
    for (int index = group.lane() * ThreadGroup::kLanes; index < anchor.references; index += gap) {
      Real* at = anchor.derivatives + index;
      ThreadGroup::write(
          at, pair_grad_of(batch.distance, abs(ThreadGroup::read(anchor.distances + index)),
                           ThreadGroup::read(at)));
    }
  }
};

// Where the anchors are their own references, (i, j) and (j, i) act on the same two points. Their
// sum in both places lets one pass over the pairs give the whole gradient.
template <class Real>
struct MergePairGrads {
  // A group takes this many rows, so that it uses what it reads of a column.
  static constexpr int kRows = 8;

  SplitK<Real> pair_grads;
  int64_t size;

  template <class ThreadGroup>
  LOSSOPS_INLINE void operator()(const ThreadGroup& group, int64_t strip) const {
    const int64_t first = strip * kRows;
    for (int64_t column = first + group.lane(); column < size; column += group.size()) {
      Array<Real, kRows> sums;
      LOSSOPS_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const int64_t row = first + i;
        sums[i] = row < column ? pair_grads.row(row)[column] + pair_grads.row(column)[row] : 0;
      }
      LOSSOPS_UNROLL
      for (int i = 0; i < kRows; ++i) {
        if (const int64_t row = first + i; row < column) {
          pair_grads.row(row)[column] = pair_grads.row(column)[row] = sums[i];
        }
      }
    }
  }
};

}  // namespace lossops::mining
