// The L1 loss of a map, read at one cell for each slot of an image.
//
// The kernels ask a source of targets, for any back end's Memory:
//
//   int64_t cell<Memory>(image, slot)                 y * width + x, or -1 for an empty slot
//   SlotTarget target<Memory>(image, slot, channel)   of a slot that is not empty
//
// The CPU takes the targets a tile at a time instead, from SlotTile::load_targets.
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

// The arithmetic is float64, which costs little beside the scattered loads.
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
};

}  // namespace lossops
