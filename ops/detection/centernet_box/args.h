#pragma once

#include "ops/detection/shared/boxes.h"
#include "ops/detection/shared/focal.h"
#include "ops/detection/shared/regression.h"

namespace lossops {

// The sizes or the offsets of the boxes, as targets for a map of two channels.
struct BoxTargets {
  Boxes boxes;
  bool offsets;
  const Object* objects = nullptr;  // The kernels set this once they have read the slots.

  template <class Memory>
  [[nodiscard]] LOSSOPS_INLINE int64_t cell(int64_t image, int64_t slot) const {
    return cell_of(objects[image * boxes.slots + slot], boxes.heatmap);
  }

  template <class Memory>
  [[nodiscard]] LOSSOPS_INLINE SlotTarget target(int64_t image, int64_t slot,
                                                 int64_t channel) const {
    const Interval interval = Interval::of<Memory>(boxes, image, slot, static_cast<int>(channel));
    return {offsets ? interval.offset() : interval.size, 1};
  }
};

using BoxRegressions = Array<Regression<BoxTargets>, 2>;

// Note [Unused outputs]
// A term that the caller leaves out of its loss has a grad_output of 0. Its prediction must get
// zeros, even where the derivative is NaN, as at an infinite logit. The kernels test the value, as
// torch.compile passes a tensor of zeros for an output that leaves its graph unused.
struct BoxLoss {
  static constexpr const char* kName = "centernet_box_loss";
  using Focal = GaussianFocal<FromLogit>;

  KernelFlags flags;  // These are the focal term's.
  View logits;
  View grad;
  Boxes boxes;
};

template <Backend kBackendTag>
struct BoxLossKernels {
  static void run(const BoxLoss& loss, BoxRegressions regressions);
};

}  // namespace lossops
