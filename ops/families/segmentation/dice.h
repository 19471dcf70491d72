// The Dice or Tversky loss of one class, for any value type V:
//
//   1 - (I + smooth / 2) / (I + alpha * (P - I) + beta * (L - I) + smooth / 2)
#pragma once

#include "ops/families/segmentation/args.h"

namespace lossops::segmentation {

template <class V>
class Dice {
 public:
  LOSSOPS_INLINE Dice(const DiceOptions& options, V intersection, V predicted, V labelled)
      : options_(options),
        hits_(intersection + V(options.half_smooth)),
        misses_(V(options.alpha) * (predicted - intersection) +
                V(options.beta) * (labelled - intersection)),
        // With no smoothing, a class that has no hits and no misses costs nothing.
        total_(select(hits_ + misses_ == V(0), V(1), hits_ + misses_)) {}

  [[nodiscard]] LOSSOPS_INLINE V loss() const { return misses_ / total_; }

  // Returns the derivatives by the intersection and by the predicted sum.
  [[nodiscard]] LOSSOPS_INLINE Array<V, 2> derivatives() const {
    const V by_misses = hits_ / total_ / total_;
    const V by_hits = -loss() / total_;
    return {by_hits - (V(options_.alpha) + V(options_.beta)) * by_misses,
            V(options_.alpha) * by_misses};
  }

 private:
  const DiceOptions& options_;
  V hits_;
  V misses_;
  V total_;
};

}  // namespace lossops::segmentation
