// The L1 loss of a map, read at one cell for each slot of an image.
//
// The kernels ask a source of targets, for any back end's Memory:
//
//   int64_t cell<Memory>(image, slot)                 y * width + x, or -1 for an empty slot
//   SlotTarget target<Memory>(image, slot, channel)   of a slot that is not empty
//
// If a source has its targets in the views `values` and `weights`, the CPU loads tiles of those.
#pragma once

#include "ops/detection/shared/maps.h"
#include "ops/kernel/buckets.h"

namespace lossops {

struct WeightedL1 {
  // A weight of 0 hides only an error that is not finite, as a finite one is the weight's gradient.
  template <class V>
  static LOSSOPS_INLINE V value(V input, V target, V weight) {
    const V error = input - target;
    return weight * abs(select(is_finite(error), error, select(weight == V(0), V(0), error)));
  }

  template <class V>
  static LOSSOPS_INLINE V derivative(V input, V target, V weight) {
    return weight * sign(input - target);
  }
};

struct SlotTarget {
  double value;
  double weight;
};

// On CUDA a block writes the gradient of a range of this many cells.
inline constexpr int kScatterCells = 2560;

// The arithmetic is float64, which costs little beside the scattered loads. `term` and `gradient`
// are the work of one CUDA thread; the CPU applies WeightedL1 to vectors of slots.
template <class Source>
struct Regression {
  KernelFlags flags;
  View input;
  View grad;         // The gradient is dense in some order, or absent if it is not wanted.
  View grad_output;  // This has an element for each loss, or is absent if they are reduced.
  Extent map;
  int64_t slots;
  Source source;
  Buckets by_range{};  // The items are the slots of all images, and the buckets their ranges.

  template <class Memory>
  [[nodiscard]] LOSSOPS_INLINE double term(int64_t image, int64_t slot, int64_t channel,
                                           int64_t cell) const {
    const auto [target, weight] = source.template target<Memory>(image, slot, channel);
    return WeightedL1::value(Memory::template get<double>(map.at(input, image, channel, cell)),
                             target, weight);
  }

  // `scale` is the gradient scale of `flags`.
  template <class Memory>
  [[nodiscard]] LOSSOPS_INLINE double gradient(int64_t image, int64_t slot, int64_t channel,
                                               int64_t cell, double scale) const {
    const auto [target, weight] = source.template target<Memory>(image, slot, channel);
    const auto prediction = Memory::template get<double>(map.at(input, image, channel, cell));
    return mul_no_nan(WeightedL1::derivative(prediction, target, weight),
                      Memory::template get<double>(grad_output.at(image, slot, channel)) * scale);
  }
};

}  // namespace lossops
