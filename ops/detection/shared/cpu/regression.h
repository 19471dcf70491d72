// The L1 loss at slots, on the CPU.
#pragma once

#include "ops/detection/shared/cpu/cell_sums.h"
#include "ops/detection/shared/cpu/slot_tile.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

// Returns the sum of the losses, and the number of slots that are not empty. `losses` may be
// absent.
template <class Source>
Sums sum_regression(const Regression<Source>& regression, const View& losses) {
  const Extent& map = regression.map;
  const int64_t slots = map.images * regression.slots;
  const int64_t task_slots = ceil_div(kTaskTerms, map.channels + 1);
  return sum_tasks(ceil_div(slots, task_slots), [&](int64_t task) {
    Vec<double> total(0);
    double used = 0;
    const int64_t end = min(slots, (task + 1) * task_slots);
    for (int64_t next = task * task_slots; next < end;) {
      const int64_t first = next % regression.slots;
      const SlotTile<Source> tile(regression, next / regression.slots, first,
                                  min(regression.slots, first + end - next));
      for (int64_t channel = 0; channel < map.channels; ++channel) {
        const TileTerms terms =
            tile.evaluate(channel, [](auto... x) { return WeightedL1::value(x...); });
        for (int vector = 0; vector < tile.vectors(); ++vector) {
          total = total + terms[vector];
        }
        if (losses.data != nullptr) {
          tile.store(losses, channel, terms);
        }
      }
      used += tile.used();
      next += tile.size();
    }
    return Sums{total.total().lanes[0], used};
  });
}

// Adds a tile's terms to their cells' sums, and writes those to one channel of the gradient.
template <class Source>
void scatter_tile(const Regression<Source>& regression, const SlotTile<Source>& tile,
                  int64_t channel, double scale, CellSums& sums) {
  TileTerms terms = tile.evaluate(channel, [](auto... x) { return WeightedL1::derivative(x...); });
  Array<double*, kTileTerms> sum_of;
  tile.for_each_used([&](int i, int64_t cell) { sum_of[i] = sums.find(cell); });
  const View grad = regression.grad;
  const auto offsets = tile.locate(grad, channel);
  TileTerms buffer;
  const auto grad_output = tile.load(regression.grad_output, channel, buffer);
  for (int vector = 0; vector < tile.vectors(); ++vector) {
    terms[vector] = mul_no_nan(terms[vector], grad_output[vector] * Vec<double>(scale));
  }
  tile.for_each_used([&](int i, int64_t /*cell*/) {
    Memory::put({grad.data + of_slot<int64_t>(offsets, i), grad.type},
                sums.add(sum_of[i], of_slot<double>(terms, i)));
  });
}

// Slots that share a cell are summed in order, and rounded once.
template <class Source>
void scatter_gradient(const Regression<Source>& regression) {
  const Extent& map = regression.map;
  const View& grad = regression.grad;
  if (grad.data == nullptr) {
    return;
  }
  zero_gradient(map, grad);
  const auto scale = gradient_scale<Memory, double>(regression.flags);
  // A task's channels share the search for shared cells.
  const int64_t task_channels = ceil_div(kTaskTerms, regression.slots + 1);
  const int64_t tasks_each = ceil_div(map.channels, task_channels);
  each_task(map.images * tasks_each, [&](int64_t task) {
    const auto for_each_tile = [&](auto visit) {
      for (int64_t first = 0; first < regression.slots; first += kTileTerms) {
        visit(SlotTile<Source>(regression, task / tasks_each, first, regression.slots));
      }
    };
    CellSums sums(map.cells());
    for_each_tile([&](const auto& tile) {
      tile.for_each_used([&](int /*i*/, int64_t cell) { sums.count(cell); });
    });
    sums.allocate();
    const int64_t first = task % tasks_each * task_channels;
    for (int64_t channel = first; channel < min(first + task_channels, map.channels); ++channel) {
      sums.clear();
      for_each_tile(
          [&](const auto& tile) { scatter_tile(regression, tile, channel, scale, sums); });
    }
  });
}

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
