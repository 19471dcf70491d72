// Label smoothing's part of the gradients.
//
// Note [Smoothing of rank one]
// Without class weights or a soft cap, smoothing adds one constant to all of G, in the rows that
// count. The tuned path cannot store that, as its G is a multiple of exp(logit). So the constant is
// left out, and its products are added to the gradients at the end: each is one row, a sum of the
// weight's rows or of the input's. The general path does the same wherever the tuned one might
// have run, so backward need not know which of them did.
#pragma once

#include "ops/families/linear/tuned_path.h"

namespace lossops::linear {

inline Objective objective_of(const Call& call, const Options& options) {
  const double smoothing = options.label_smoothing;
  const int64_t classes = std::max<int64_t>(call.tensor(options.weight).size(0), 1);
  return {options.epsilon, options.z_loss, 1 - smoothing, smoothing / static_cast<double>(classes),
          smoothing > 0 && suits_tuned_path(call, options)};
}

// Returns the constant that is left out of G, or 0.
inline double smoothing_constant(const Call& call, const Options& options) {
  const Objective objective = objective_of(call, options);
  return objective.smooths_apart ? -objective.uniform_share.f64 * options.transform.scale.f64 : 0;
}

}  // namespace lossops::linear
