#pragma once

#include "ops/families/distance/contract.h"
#include "ops/losses/hinge_embedding/formula.h"

namespace lossops {

// The hinge embedding loss of a pair's distance or, if `squared`, half the square of each of its
// terms (Hadsell et al., 2006).
struct Contrastive {
  static constexpr int kInputs = 2;

  HingeEmbedding hinge;
  bool squared;

  template <class V>
  LOSSOPS_INLINE V value(V target, V distance) const {
    if (squared) {
      return V(0.5) * (square(hinge.pull(distance, target)) + square(hinge.push(distance, target)));
    }
    return hinge.value(distance, target);
  }

  template <class V>
  LOSSOPS_INLINE Array<V, 1> derivatives(V target, V distance) const {
    if (squared) {
      return {hinge.pull(distance, target) - hinge.push(distance, target)};
    }
    return hinge.derivatives(distance, target);
  }
};

}  // namespace lossops
