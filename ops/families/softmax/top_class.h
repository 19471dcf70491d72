// The sum of e = exp(logit - row_max) along a row.
//
// Note [The top class]
// In a confident row the top class has p close to 1, and both the loss and the gradient lie in
// 1 - p. So the logsumexp and every other sum keep the classes that equal the row's maximum apart
// from the rest, and nothing is ever subtracted from 1.
#pragma once

#include "ops/math/math.h"

namespace lossops {

// `rest` is the sum of e below the top, and `count` the number of classes at the top.
template <class V>
LOSSOPS_INLINE void add_exp(V& rest, V& count, V shifted) {
  const auto top = shifted == V(0);
  rest = select(top, rest, rest + exp(shifted));
  count = select(top, count + V(1), count);
}

// Where the maximum has `moved`, every e is multiplied by `decay`.
template <class V, class Mask>
LOSSOPS_INLINE void rescale_exp(V& rest, V& count, Mask moved, V decay) {
  rest = select(moved, (rest + count) * decay, rest);
  count = select(moved, V(0), count);
}

}  // namespace lossops
