// The kernels of the losses against a stored heatmap: a focal term and, in the same launch, any L1
// terms. They are built from the pointwise family's loops.
#pragma once

#include "ops/detection/shared/focal.h"

namespace lossops {

// Note [Zero chunks]
// One pass reads the target twice: to count the objects for the divisor, and then with the
// prediction. A heatmap is mostly zeros, so on CUDA the count marks the chunks that hold anything
// else. In the rest, the main kernel neither reads the target nor does its arithmetic.
inline constexpr int kZeroChunkElements = 8192;

struct CountObjects : PointwiseFormula {
  static constexpr int kInputs = 1;
  static constexpr int kGrads = 0;
  static constexpr bool kHasWeight = true;

  // A chunk's sum of these is 0 only if the whole chunk is.
  template <class V>
  LOSSOPS_INLINE V value(V target) const {
    return abs(target);
  }

  template <class V>
  LOSSOPS_INLINE V weight(V target) const {
    return count_of_objects(target);
  }
};

// The operands of centernet_loss's size and offset terms, which gaussian_focal_loss lacks.
struct L1Terms {
  static constexpr int kMaxCount = 2;

  int count = 0;
  BoundFormula<MaskedL1> terms[kMaxCount];
};

// Both functions take a byte for each chunk of the target in `nonzero`, or null. See
// Note [Zero chunks].
template <Backend kBackendTag>
struct CountKernels {
  // Writes the divisor, and fills `nonzero`.
  static void run(const KernelFlags& flags, const BoundFormula<CountObjects>& target,
                  bool* nonzero);
};

template <Backend kBackendTag, class Focal>
struct HeatmapLossKernels {
  static void run(const KernelFlags& flags, const BoundFormula<Focal>& focal, const L1Terms& l1,
                  const bool* nonzero);
};

}  // namespace lossops
