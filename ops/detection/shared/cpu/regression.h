// The L1 loss at slots, on the CPU.
#pragma once

#include <memory>

#include "ops/cpu/tile.h"
#include "ops/detection/shared/regression.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

// Calls `visit(slot, cell)` for an image's slots from `first` to `end`. They fall anywhere in a
// map, so `prefetch(cell)` is shown each cell some slots ahead. `prefetch` must be inlined, or GCC
// finds that it has no effect and drops it.
template <class Source, class Prefetch, class Visit>
LOSSOPS_INLINE void for_each_slot(const Source& source, int64_t image, int64_t first, int64_t end,
                                  Prefetch prefetch, Visit visit) {
  constexpr int64_t kSlotsAhead = 32;
  int64_t cells[kSlotsAhead];
  for (int64_t slot = first; slot < end + kSlotsAhead; ++slot) {
    int64_t& cell = cells[slot % kSlotsAhead];
    if (slot - kSlotsAhead >= first) {
      visit(slot - kSlotsAhead, cell);
    }
    if (slot < end) {
      cell = source.template cell<Memory>(image, slot);
      prefetch(cell);
    }
  }
}

// Adds the losses of one channel of an image's slots to `sums`, and with the first channel counts
// the slots that are not empty.
template <class Source>
LOSSOPS_INLINE void add_slots(const Regression<Source>& regression, const View& losses,
                              int64_t image, int64_t channel, int64_t first, int64_t end,
                              Sums& sums) {
  const auto prefetch = [&](int64_t cell) LOSSOPS_INLINE_LAMBDA {
    if (cell >= 0) {
      __builtin_prefetch(regression.map.at(regression.input, image, channel, cell).data);
    }
  };
  for_each_slot(regression.source, image, first, end, prefetch, [&](int64_t slot, int64_t cell) {
    const bool counts = cell >= 0 && channel < regression.map.channels;
    const double term = counts ? regression.template term<Memory>(image, slot, channel, cell) : 0;
    sums.losses += term;
    sums.weights += cell >= 0 && channel == 0 ? 1 : 0;
    if (losses.data != nullptr) {
      Memory::put(losses.at(image, slot, channel), term);
    }
  });
}

// Returns the sum of the losses, and the number of slots that are not empty. `losses` may be
// absent.
template <class Source>
Sums sum_regression(const Regression<Source>& regression, const View& losses) {
  const int64_t slots = regression.map.images * regression.slots;
  const int64_t task_slots = 1 + kTaskElements / 16 / (regression.map.channels + 1);
  return sum_tasks(ceil_div(slots, task_slots), [&](int64_t task) {
    // No store can alias this copy, so its strides are read only once.
    const Regression<Source> own = regression;
    Sums sums{};
    const int64_t end = min(slots, (task + 1) * task_slots);
    for (int64_t next = task * task_slots; next < end;) {
      const int64_t first = next % own.slots;
      const int64_t count = min(own.slots - first, end - next);
      // Every index is checked and counted, even if the map has no channels.
      for (int64_t channel = 0; channel == 0 || channel < own.map.channels; ++channel) {
        add_slots(own, losses, next / own.slots, channel, first, first + count, sums);
      }
      next += count;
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
    // No store can alias this copy, so its strides are read only once.
    const Regression<Source> own = regression;
    const int64_t image = task / ranges / map.channels;
    const int64_t channel = task / ranges % map.channels;
    const int64_t first = task % ranges * kTaskCells;
    const auto sums = std::make_unique_for_overwrite<double[]>(min(kTaskCells, map.cells()));
    const auto is_ours = [&](int64_t cell) { return cell >= first && cell < first + kTaskCells; };
    for (int64_t slot = 0; slot < own.slots; ++slot) {
      if (const int64_t cell = own.source.template cell<Memory>(image, slot); is_ours(cell)) {
        sums[cell - first] = 0;
      }
    }
    const auto prefetch = [&](int64_t cell) LOSSOPS_INLINE_LAMBDA {
      if (is_ours(cell)) {
        __builtin_prefetch(own.map.at(own.input, image, channel, cell).data);
        __builtin_prefetch(own.map.at(own.grad, image, channel, cell).data);
        __builtin_prefetch(&sums[cell - first]);
      }
    };
    for_each_slot(own.source, image, 0, own.slots, prefetch, [&](int64_t slot, int64_t cell) {
      if (is_ours(cell)) {
        double& sum = sums[cell - first];
        sum += own.template gradient<Memory>(image, slot, channel, cell, scale);
        Memory::put(own.map.at(own.grad, image, channel, cell), sum);
      }
    });
  });
}

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
