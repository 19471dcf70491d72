// Neighbouring slots of an image as vectors, with one slot in each lane.
#pragma once

#include "ops/detection/shared/cpu/term_tile.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

// Returns a slot's element of TileTerms, or of anything else that is laid out by vector and lane.
template <class T, class Vectors>
LOSSOPS_INLINE T of_slot(const Vectors& vectors, int slot) {
  T value;
  __builtin_memcpy(&value, reinterpret_cast<const char*>(&vectors) + slot * sizeof(T), sizeof(T));
  return value;
}

template <class Source>
class SlotTile {
 public:
  using V = Vec<double>;

  // Takes as many slots from `first` to `end` as fit, and checks their indices.
  SlotTile(const Regression<Source>& regression, int64_t image, int64_t first, int64_t end)
      : regression_(regression),
        image_(image),
        first_(first),
        shape_{static_cast<int>(min<int64_t>(kTileTerms, end - first)), 1, false} {
    const Source source = regression.source;  // No store can alias this copy.
    for (int i = 0; i < size(); ++i) {
      cells_[i] = source.template cell<Memory>(image, first + i);
      used_ += cells_[i] >= 0 ? 1 : 0;
    }
    for (int i = size(); i < vectors() * V::kLanes; ++i) {
      cells_[i] = -1;
    }
  }

  [[nodiscard]] int size() const { return shape_.columns; }
  [[nodiscard]] int vectors() const { return shape_.vectors<double>(); }
  [[nodiscard]] int used() const { return used_; }

  // Calls `visit(i, cell)` for each slot that is not empty.
  template <class Visit>
  LOSSOPS_INLINE void for_each_used(Visit visit) const {
    for (int i = 0, end = size(); i < end; ++i) {
      if (cells_[i] >= 0) {
        visit(i, cells_[i]);
      }
    }
  }

  // `view` is `[images, slots, channels]`, here and in `store`.
  TileView<double> load(const View& view, int64_t channel, TileTerms& buffer) const {
    return load_tile(operand_of(view, 1), view.address(image_, first_, channel), shape_,
                     buffer.items);
  }

  void store(const View& view, int64_t channel, const TileTerms& values) const {
    store_tile(operand_of(view, 1), view.address(image_, first_, channel), shape_, values.items);
  }

  // Returns each slot's byte offset in one channel of a map. The cells lie anywhere, so they are
  // also prefetched. An empty slot gets the first cell.
  [[nodiscard]] LOSSOPS_INLINE auto locate(const View view, int64_t channel) const {
    const Extent map = regression_.map;
    Array<Array<int64_t, V::kLanes>, kTileTerms / V::kLanes> offsets;
    for (int vector = 0, end = vectors(); vector < end; ++vector) {
      LOSSOPS_UNROLL
      for (int lane = 0; lane < V::kLanes; ++lane) {
        const int64_t cell = cells_[vector * V::kLanes + lane];
        const char* at = map.at(view, image_, channel, cell < 0 ? 0 : cell).data;
        __builtin_prefetch(at);
        offsets[vector][lane] = at - view.data;
      }
    }
    return offsets;
  }

  // Returns `formula(input, target, weight)` in one channel, and 0 for an empty slot.
  template <class Formula>
  [[nodiscard]] TileTerms evaluate(int64_t channel, Formula formula) const {
    if (used_ == 0) {  // The map may have no first cell.
      return {};
    }
    const View& input = regression_.input;
    const auto offsets = locate(input, channel);
    Array<TileTerms, 2> buffers;
    const auto targets = load_targets(channel, buffers);
    // The scattered loads have a short loop of their own, so that many are in flight.
    TileTerms inputs;
    for (int vector = 0; vector < vectors(); ++vector) {
      inputs[vector] = load_lanes<double>(input.type, input.data, offsets[vector]);
    }
    TileTerms results;
    for (int vector = 0; vector < vectors(); ++vector) {
      typename V::Ints cells;
      __builtin_memcpy(&cells, &cells_[vector * V::kLanes], sizeof(cells));
      const auto [target, weight] = targets.get(vector).items;
      results[vector] = select({cells >= 0}, formula(inputs[vector], target, weight), V(0));
    }
    return results;
  }

 private:
  // Returns the targets and their weights. Each source's cpu.cpp defines this.
  InputViews<double, 2> load_targets(int64_t channel, Array<TileTerms, 2>& buffers) const;

  const Regression<Source>& regression_;
  int64_t image_;
  int64_t first_;
  TileShape shape_;
  int used_ = 0;
  Array<int64_t, kTileTerms> cells_;  // An empty slot has -1.
};

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
