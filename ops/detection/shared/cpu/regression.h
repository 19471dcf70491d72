// The L1 loss at slots, on the CPU.
#pragma once

#include <memory>

#include "ops/cpu/tile.h"
#include "ops/detection/shared/regression.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

// Slots fall anywhere in a map, so what they read is prefetched this many slots ahead.
inline constexpr int64_t kSlotsAhead = 16;

// Returns that slot's cell, or -1.
template <class Source>
LOSSOPS_INLINE int64_t cell_ahead(const Regression<Source>& regression, int64_t image,
                                  int64_t slot) {
  return slot + kSlotsAhead < regression.slots
             ? regression.source.template cell<Memory>(image, slot + kSlotsAhead)
             : -1;
}

// Returns the sum of the losses, and the number of slots that are not empty. `losses` may be
// absent.
template <class Source>
Sums sum_regression(const Regression<Source>& regression, const View& losses) {
  const int64_t slots = regression.map.images * regression.slots;
  const int64_t task_slots = 1 + kTaskElements / 16 / (regression.map.channels + 1);
  return sum_tasks(ceil_div(slots, task_slots), [&](int64_t task) {
    Sums sums{};
    const int64_t first = task * task_slots;
    int64_t image = first / regression.slots;
    int64_t slot = first % regression.slots;
    for (int64_t left = min(task_slots, slots - first); left > 0; --left) {
      const int64_t cell = regression.source.template cell<Memory>(image, slot);
      const int64_t ahead = cell_ahead(regression, image, slot);
      sums.weights += cell < 0 ? 0 : 1;
      for (int64_t channel = 0; channel < regression.map.channels; ++channel) {
        if (ahead >= 0) {
          __builtin_prefetch(regression.map.at(regression.input, image, channel, ahead).data);
        }
        const double term =
            cell < 0 ? 0 : regression.template term<Memory>(image, slot, channel, cell);
        sums.losses += term;
        if (losses.data != nullptr) {
          Memory::put(losses.at(image, slot, channel), term);
        }
      }
      if (++slot == regression.slots) {
        slot = 0;
        ++image;
      }
    }
    return sums;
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
  const int64_t elements = map.images * map.elements();
  each_task(ceil_div(elements, kTaskElements), [&](int64_t task) {
    const int64_t first = task * kTaskElements;
    __builtin_memset(grad.data + first * grad.bytes, 0,
                     min(kTaskElements, elements - first) * grad.bytes);
  });

  const auto scale = gradient_scale<Memory, double>(regression.flags);
  // A task has a sum for each of its cells, and touches only those of slots.
  constexpr int64_t kTaskCells = 1 << 20;
  const int64_t ranges = ceil_div(map.cells(), kTaskCells);
  each_task(map.images * map.channels * ranges, [&](int64_t task) {
    const int64_t image = task / ranges / map.channels;
    const int64_t channel = task / ranges % map.channels;
    const int64_t first = task % ranges * kTaskCells;
    const auto sums = std::make_unique_for_overwrite<double[]>(min(kTaskCells, map.cells()));
    const auto is_ours = [&](int64_t cell) { return cell >= first && cell < first + kTaskCells; };
    for (int64_t slot = 0; slot < regression.slots; ++slot) {
      if (const int64_t cell = regression.source.template cell<Memory>(image, slot);
          is_ours(cell)) {
        sums[cell - first] = 0;
      }
    }
    for (int64_t slot = 0; slot < regression.slots; ++slot) {
      if (const int64_t ahead = cell_ahead(regression, image, slot); is_ours(ahead)) {
        __builtin_prefetch(map.at(regression.input, image, channel, ahead).data);
        __builtin_prefetch(map.at(grad, image, channel, ahead).data);
        __builtin_prefetch(&sums[ahead - first]);
      }
      if (const int64_t cell = regression.source.template cell<Memory>(image, slot);
          is_ours(cell)) {
        double& sum = sums[cell - first];
        sum += regression.template gradient<Memory>(image, slot, channel, cell, scale);
        Memory::put(map.at(grad, image, channel, cell), sum);
      }
    }
  });
}

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
