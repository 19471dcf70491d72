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
  const int64_t task_slots = 1 + kTaskElements / 4 / (map.channels + 1);
  return sum_tasks(ceil_div(slots, task_slots), [&](int64_t task) {
    Vec<double> total(0);
    double used = 0;
    const int64_t end = min(slots, (task + 1) * task_slots);
    for (int64_t next = task * task_slots; next < end;) {
      const int64_t first = next % regression.slots;
      const SlotTile<Source> tile(regression, next / regression.slots,
                                  {first, min(regression.slots, first + end - next)},
                                  {0, map.cells()});
      for (int64_t channel = 0; channel < map.channels; ++channel) {
        const SlotValues terms =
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

// Writes the gradient of those of `cells` that have slots, in one channel of an image. Slots that
// share a cell are summed in order, and rounded once.
template <class Source>
void scatter_channel(const Regression<Source>& regression, int64_t image, int64_t channel,
                     Range cells) {
  using V = Vec<double>;
  CellSums sums(cells.end - cells.first);
  for (int64_t first = 0; first < regression.slots; first += kTileSlots) {
    const SlotTile<Source> tile(regression, image, {first, regression.slots}, cells);
    tile.for_each_used([&](int /*i*/, int64_t cell) { sums.count(cell - cells.first); });
  }
  sums.allocate();

  const V scale(gradient_scale<Memory, double>(regression.flags));
  const View grad = regression.grad;
  for (int64_t first = 0; first < regression.slots; first += kTileSlots) {
    const SlotTile<Source> tile(regression, image, {first, regression.slots}, cells);
    SlotValues terms =
        tile.evaluate(channel, [](auto... x) { return WeightedL1::derivative(x...); });
    Array<double*, kTileSlots> found;
    tile.for_each_used([&](int i, int64_t cell) { found[i] = sums.find(cell - cells.first); });
    const auto offsets = tile.locate(grad, channel);
    SlotValues buffer;
    const auto grad_output = tile.load(regression.grad_output, channel, buffer);
    for (int vector = 0; vector < tile.vectors(); ++vector) {
      terms[vector] = mul_no_nan(terms[vector], grad_output[vector] * scale);
    }
    tile.for_each_used([&](unsigned i, int64_t /*cell*/) {
      const double sum = sums.add(found[i], terms[i / V::kLanes].lanes[i % V::kLanes]);
      Memory::put({grad.data + offsets[i / V::kLanes][i % V::kLanes], grad.type}, sum);
    });
  }
}

template <class Source>
void scatter_gradient(const Regression<Source>& regression) {
  const Extent& map = regression.map;
  const View& grad = regression.grad;
  if (grad.data == nullptr) {
    return;
  }
  const int64_t elements = map.images * map.elements();
  each_task(ceil_div(elements, kTaskElements), [&](int64_t task) {
    const int64_t first = task * kTaskElements;
    __builtin_memset(grad.data + first * grad.bytes, 0,
                     min(kTaskElements, elements - first) * grad.bytes);
  });

  constexpr int64_t kTaskCells = 1 << 20;  // This limit bounds the memory of a task's CellSums.
  const int64_t ranges = ceil_div(map.cells(), kTaskCells);
  each_task(map.images * map.channels * ranges, [&](int64_t task) {
    const int64_t first = task % ranges * kTaskCells;
    scatter_channel(regression, task / ranges / map.channels, task / ranges % map.channels,
                    {first, min(first + kTaskCells, map.cells())});
  });
}

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
