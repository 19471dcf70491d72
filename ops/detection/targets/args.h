#pragma once

#include "ops/detection/shared/boxes.h"

namespace lossops {

struct Targets {
  static constexpr const char* kName = "centernet_targets";

  Boxes boxes;
  float* heatmap;  // The heatmap and `index` are contiguous.
  int64_t* index;
  View wh;
  View reg;

  template <class Memory>
  LOSSOPS_INLINE void record(int64_t image, int64_t slot, const Slot& found) const {
    index[image * boxes.slots + slot] = cell_of(found.object, boxes.heatmap);
    LOSSOPS_UNROLL
    for (int axis = 0; axis < 2; ++axis) {
      Memory::put(wh.at(image, slot, axis), found.intervals[axis].size);
      Memory::put(reg.at(image, slot, axis), found.intervals[axis].offset());
    }
  }
};

template <Backend kBackendTag>
struct TargetKernels {
  static void run(const Targets& targets);
};

}  // namespace lossops
