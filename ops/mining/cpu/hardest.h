// MineHard with vectors. It leaves the rare rows, with a NaN or a zero vector, to the plain step.
#pragma once

#include "ops/mining/cpu/team.h"
#include "ops/mining/steps/hard.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

template <class Real>
class HardestScan {
 public:
  explicit HardestScan(const mining::Tile<Real>& tile)
      : tile_(tile), references_(static_cast<int>(tile.batch.references.points.rows)) {
    for (int index = 0; index < references_; ++index) {
      has_zero_ = has_zero_ || tile.batch.references.is_zero(index);
    }
  }

  void operator()(Alone<Real> team, int64_t row) const {
    const mining::Batch& batch = tile_.batch;
    const int64_t anchor = tile_.first + row;
    if (has_zero_ || batch.anchors.is_zero(anchor) || !scan(row, anchor)) {
      mining::MineHard<Real>{tile_}(team, row);
    }
  }

 private:
  using V = Vec<Real>;
  using Candidate = mining::Candidate<Real>;
  using Labels = Native<int64_t, V::kLanes>;

  // The best in each lane.
  struct Lanes {
    V values = V(-mining::kInfinity<Real>);
    typename V::Ints indices = typename V::Ints{} + mining::kNobody;

    void consider(typename V::Mask counts, V value, typename V::Ints index) {
      const auto beats = counts && value > values;
      values = select(beats, value, values);
      indices = beats.lanes ? index : indices;
    }

    [[nodiscard]] Candidate best() const {
      Candidate found = Candidate::nobody();
      for (int lane = 0; lane < V::kLanes; ++lane) {
        found.consider({values.lanes[lane], static_cast<int>(indices[lane])});
      }
      return found;
    }
  };

  // False if a square is not finite. The last vector overlaps the one before.
  [[nodiscard]] bool scan(int64_t row, int64_t anchor) const {
    if (references_ < V::kLanes) {
      return false;
    }
    const mining::Batch& batch = tile_.batch;
    const int64_t label = batch.anchors.labels[anchor];
    const int twin = batch.twin_of(anchor);
    typename V::Ints lanes;
    for (int lane = 0; lane < V::kLanes; ++lane) {
      lanes[lane] = lane;
    }
    Lanes positives;
    Lanes negatives;
    V unusable(0);
    for (int next = 0; next < references_; next += V::kLanes) {
      const int first = smaller(next, references_ - V::kLanes);
      Labels labels;
      __builtin_memcpy(&labels, batch.references.labels + first, sizeof(labels));
      const auto same = __builtin_convertvector(labels == label, typename V::Ints);
      const V squares = Alone<Real>::read(tile_.squares.row(row) + first);
      positives.consider({same & (lanes + first != twin)}, squares, lanes + first);
      negatives.consider({~same}, -squares, lanes + first);
      unusable = unusable + V(0) * squares;
    }
    if (Alone<Real>::sum_of_lanes(unusable) != 0) {
      return false;
    }
    const Candidate nearest = negatives.best();
    mining::record_hardest<Alone<Real>>(
        tile_, row,
        {positives.best(), {-nearest.value, nearest.index}, Candidate::nobody(), false});
    return true;
  }

  const mining::Tile<Real>& tile_;
  int references_;
  bool has_zero_ = false;
};

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
