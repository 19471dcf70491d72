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
      return V(0.5) * (square(pull(distance, target)) + square(push(distance, target)));
    }
    return hinge.value(distance, target);
  }

  template <class V>
  LOSSOPS_INLINE Array<V, 1> derivatives(V target, V distance) const {
    if (squared) {
      return {pull(distance, target) - push(distance, target)};
    }
    return hinge.derivatives(distance, target);
  }

 private:
  template <class V>
  LOSSOPS_INLINE V push(V distance, V target) const {
    return select(target == V(1), V(0), relu(V(hinge.margin) - distance));
  }

  template <class V>
  LOSSOPS_INLINE V pull(V distance, V target) const {
    // NOLINTNEXTLINE(misc-redundant-expression): the other comparisons would hide a NaN target.
    return select(target == V(-1), V(0), select(target == target, distance, target));
  }
};

}  // namespace lossops
