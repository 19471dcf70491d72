// The L1 loss at slots, on the CPU.
#pragma once

#include <memory>

#include "ops/cpu/tile.h"
#include "ops/detection/shared/regression.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

// Returns the sum of the losses, and the number of slots that are not empty. `losses` may be
// absent.
template <class Source>
Sums sum_regression(const Regression<Source>& regression, const View& losses) {
  const int64_t slots = regression.map.images * regression.slots;
  const int64_t task_slots = 1 + kTaskElements / 16 / (regression.map.channels + 1);
  return sum_tasks(ceil_div(slots, task_slots), [&](int64_t task) {
    Sums sums{};
    for (int64_t i = task * task_slots; i < min(slots, (task + 1) * task_slots); ++i) {
      const int64_t image = i / regression.slots;
      const int64_t slot = i % regression.slots;
      const int64_t cell = regression.source.template cell<Memory>(image, slot);
      sums.weights += cell < 0 ? 0 : 1;
      for (int64_t channel = 0; channel < regression.map.channels; ++channel) {
        const double term =
            cell < 0 ? 0 : regression.template term<Memory>(image, slot, channel, cell);
        sums.losses += term;
        if (losses.data != nullptr) {
          Memory::put(losses.at(image, slot, channel), term);
        }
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
    const auto each_slot = [&](auto visit) {
      for (int64_t slot = 0; slot < regression.slots; ++slot) {
        const int64_t cell = regression.source.template cell<Memory>(image, slot);
        if (cell >= first && cell < first + kTaskCells) {
          visit(slot, cell, sums[cell - first]);
        }
      }
    };
    each_slot([](int64_t /*slot*/, int64_t /*cell*/, double& sum) { sum = 0; });
    each_slot([&](int64_t slot, int64_t cell, double& sum) {
      sum += regression.template gradient<Memory>(image, slot, channel, cell, scale);
      Memory::put(map.at(grad, image, channel, cell), sum);
    });
  });
}

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
