// MineHard with vectors. It leaves the rare rows, with a NaN or a zero vector, to MineHard itself.
#pragma once

#include "ops/mining/cpu/serial_group.h"
#include "ops/mining/row_ops/hard.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

template <class Real>
class HardestScan {
 public:
  explicit HardestScan(const mining::Tile<Real>& tile)
      : tile_(tile), references_(static_cast<int>(tile.batch.references.points.rows())) {
    for (int index = 0; index < references_; ++index) {
      has_zero_ = has_zero_ || tile.batch.references.is_zero(index);
    }
  }

  void operator()(SerialGroup<Real> group, int64_t row) const {
    const mining::Batch& batch = tile_.batch;
    const int64_t anchor = tile_.first + row;
    if (has_zero_ || batch.anchors.is_zero(anchor) || !scan(row, anchor)) {
      mining::MineHard<Real>{tile_}(group, row);
    }
  }

 private:
  using V = Vec<Real>;
  using Candidate = lossops::Candidate<Real>;
  using Labels = Native<int64_t, V::kLanes>;

  // The best in each lane.
  struct Lanes {
    V values = V(-kInfinity<Real>);
    typename V::Ints indices = typename V::Ints{} + kNone;

    void consider(typename V::Mask counts, V value, typename V::Ints index) {
      const auto beats = counts && value > values;
      values = select(beats, value, values);
      indices = beats.lanes ? index : indices;
    }

    [[nodiscard]] Candidate best() const {
      Candidate found = Candidate::none();
      for (int lane = 0; lane < V::kLanes; ++lane) {
        found.consider({values.lanes[lane], static_cast<int>(indices[lane])});
      }
      return found;
    }
  };

  // Returns false if a squared distance is not finite. The last vector overlaps the one before.
  [[nodiscard]] bool scan(int64_t row, int64_t anchor) const {
    if (references_ < V::kLanes) {
      return false;
    }
    const mining::Batch& batch = tile_.batch;
    const int64_t label = batch.anchors.labels[anchor];
    const int self_index = batch.self_index_of(anchor);
    typename V::Ints lanes;
    for (int lane = 0; lane < V::kLanes; ++lane) {
      lanes[lane] = lane;
    }
    Lanes positives;
    Lanes negatives;
    V unusable(0);
    for (int next = 0; next < references_; next += V::kLanes) {
      const int first = min(next, references_ - V::kLanes);
      Labels labels;
      __builtin_memcpy(&labels, batch.references.labels + first, sizeof(labels));
      const auto same = __builtin_convertvector(labels == label, typename V::Ints);
      const V sq_dists = SerialGroup<Real>::read(tile_.sq_dists.row(row) + first);
      positives.consider({same & (lanes + first != self_index)}, sq_dists, lanes + first);
      negatives.consider({~same}, -sq_dists, lanes + first);
      unusable = unusable + V(0) * sq_dists;
    }
    if (SerialGroup<Real>::sum_of_lanes(unusable) != 0) {
      return false;
    }
    const Candidate nearest = negatives.best();
    mining::record_hardest<SerialGroup<Real>>(
        tile_, row, {positives.best(), {-nearest.value, nearest.index}, Candidate::none(), false});
    return true;
  }

  const mining::Tile<Real>& tile_;
  int references_;
  bool has_zero_ = false;
};

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
