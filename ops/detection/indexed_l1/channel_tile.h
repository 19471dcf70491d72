// The L1 loss on the CPU with one channel in each lane, for images with few slots.
#pragma once

#include "ops/detection/indexed_l1/args.h"
#include "ops/detection/shared/cpu/term_tile.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

// Neighbouring channels of an image, at each of its slots.
class ChannelTile {
 public:
  using V = Vec<double>;

  // Each slot is compared with the later ones to find shared cells, so there must not be many.
  static constexpr int kMaxSlots = 256;

  // With more slots SlotTiles are faster, as they fill up and stay within one plane at a time.
  static bool suits(const Regression<IndexedTargets>& regression) {
    return regression.slots <= min<int64_t>(2 * regression.map.channels, kMaxSlots);
  }

  // Calls `visit(tile)` for every tile, and adds the Sums that it returns.
  template <class Visit>
  static Sums sum_each(const Regression<IndexedTargets>& regression, Visit visit) {
    const int64_t channels = regression.map.channels;
    const int64_t tiles_each = ceil_div<int64_t>(channels, kTileTerms);
    const int64_t tiles = regression.map.images * tiles_each;
    const int64_t task_tiles =
        ceil_div(kTaskTerms, regression.slots * min<int64_t>(channels, kTileTerms) + 1);
    return sum_tasks(ceil_div(tiles, task_tiles), [&](int64_t task) {
      Sums sums{};
      for (int64_t i = task * task_tiles; i < min(tiles, (task + 1) * task_tiles); ++i) {
        const Sums part =
            visit(ChannelTile(regression, i / tiles_each, i % tiles_each * kTileTerms));
        sums = {sums.losses + part.losses, sums.weights + part.weights};
      }
      return sums;
    });
  }

  // Returns the sum of the losses, and the number of slots that are not empty. Only an image's
  // first tile counts its slots.
  [[nodiscard]] Sums sum_losses(const View& losses) const {
    V total(0);
    double used = 0;
    for (int slot = 0; slot < regression_.slots; ++slot) {
      const TileTerms terms =
          cells_[slot] < 0 ? TileTerms{}
                           : evaluate(slot, [](auto... x) { return WeightedL1::value(x...); });
      for (int vector = 0; vector < vectors(); ++vector) {
        total = total + select(V::first(shape_.columns - vector * V::kLanes), terms[vector], V(0));
      }
      if (losses.data != nullptr) {
        store_tile(operand_of(losses, 2), losses.address(image_, slot, first_), shape_,
                   terms.items);
      }
      used += first_ == 0 && cells_[slot] >= 0 ? 1 : 0;
    }
    return {total.total().lanes[0], used};
  }

  // Writes the cells that have slots. `scale` is the gradient scale of the regression's flags.
  void write_gradients(double scale) const {
    const View& grad = regression_.grad;
    Array<bool, kMaxSlots> is_added{};
    for (int first = 0; first < regression_.slots; ++first) {
      const int64_t cell = cells_[first];
      if (cell < 0 || is_added[first]) {
        continue;
      }
      TileTerms sums;
      __builtin_memset(sums.items, 0, vectors() * sizeof(V));
      for (int slot = first; slot < regression_.slots; ++slot) {
        if (cells_[slot] == cell) {
          add_gradients(slot, scale, sums);
          is_added[slot] = true;
        }
      }
      store_tile(operand_of(grad, 1), regression_.map.at(grad, image_, first_, cell).data, shape_,
                 sums.items);
    }
  }

 private:
  // Takes as many channels from `first` as fit, and checks the slots' indices.
  ChannelTile(const Regression<IndexedTargets>& regression, int64_t image, int64_t first)
      : regression_(regression),
        image_(image),
        first_(first),
        shape_{static_cast<int>(min<int64_t>(kTileTerms, regression.map.channels - first)), 1,
               false} {
    for (int slot = 0; slot < regression.slots; ++slot) {
      cells_[slot] = regression.source.cell<Memory>(image, slot);
    }
  }

  [[nodiscard]] int vectors() const { return shape_.vectors<double>(); }

  // `view` is `[images, slots, channels]`.
  TileView<double> load(const View& view, int slot, TileTerms& buffer) const {
    return load_tile(operand_of(view, 2), view.address(image_, slot, first_), shape_, buffer.items);
  }

  // Returns `formula(input, target, weight)` at a slot that is not empty.
  template <class Formula>
  [[nodiscard]] TileTerms evaluate(int slot, Formula formula) const {
    const View& input = regression_.input;
    Array<TileTerms, 3> buffers;
    const auto inputs = load_tile(operand_of(input, 1),
                                  regression_.map.at(input, image_, first_, cells_[slot]).data,
                                  shape_, buffers[0].items);
    const auto targets = load(regression_.source.values, slot, buffers[1]);
    const auto weights = load(regression_.source.weights, slot, buffers[2]);
    TileTerms results;
    for (int vector = 0; vector < vectors(); ++vector) {
      results[vector] = formula(inputs[vector], targets[vector], weights[vector]);
    }
    return results;
  }

  void add_gradients(int slot, double scale, TileTerms& sums) const {
    const TileTerms terms = evaluate(slot, [](auto... x) { return WeightedL1::derivative(x...); });
    TileTerms buffer;
    const auto grad_output = load(regression_.grad_output, slot, buffer);
    for (int vector = 0; vector < vectors(); ++vector) {
      sums[vector] = sums[vector] + mul_no_nan(terms[vector], grad_output[vector] * V(scale));
    }
  }

  const Regression<IndexedTargets>& regression_;
  int64_t image_;
  int64_t first_;
  TileShape shape_;
  Array<int64_t, kMaxSlots> cells_;  // An empty slot has -1.
};

// This and the next do what `sum_regression` and `scatter_gradient` do.
inline Sums sum_by_channel(const Regression<IndexedTargets>& regression, const View& losses) {
  return ChannelTile::sum_each(regression,
                               [&](const ChannelTile& tile) { return tile.sum_losses(losses); });
}

inline void scatter_by_channel(const Regression<IndexedTargets>& regression) {
  if (regression.grad.data == nullptr) {
    return;
  }
  zero_gradient(regression.map, regression.grad);
  const auto scale = gradient_scale<Memory, double>(regression.flags);
  ChannelTile::sum_each(regression, [&](const ChannelTile& tile) {
    tile.write_gradients(scale);
    return Sums{};
  });
}

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
