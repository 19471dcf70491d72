#pragma once

#include "ops/detection/shared/regression.h"

namespace lossops {

// Targets as the caller gives them.
struct IndexedTargets {
  static constexpr const char* kName = "indexed_l1_loss";

  View index;
  View values;
  View weights;
  int64_t cells;

  template <class Memory>
  [[nodiscard]] LOSSOPS_INLINE int64_t cell(int64_t image, int64_t slot) const {
    return checked_index<Memory>(index.at(image, slot), cells, kName, "index");
  }

  template <class Memory>
  [[nodiscard]] LOSSOPS_INLINE SlotTarget target(int64_t image, int64_t slot,
                                                 int64_t channel) const {
    return {Memory::template get<double>(values.at(image, slot, channel)),
            Memory::template get<double>(weights.at(image, slot, channel))};
  }
};

template <Backend kBackendTag>
struct IndexedL1Kernels {
  // `losses` is absent unless the loss is unreduced.
  static void run(const Regression<IndexedTargets>& regression, const View& losses);
};

}  // namespace lossops
