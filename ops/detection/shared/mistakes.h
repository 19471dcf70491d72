// The likely mistakes that the detection operators share. See ops/dispatch/mistakes.h.
#pragma once

#include "ops/detection/shared/host.h"

namespace lossops::detection {

// Warns of logits that are taken for probabilities, and of a target outside [0, 1].
void warn_of_heatmaps(const Call& call, TensorArg prediction, TensorArg target,
                      BoolArg from_logits);

// Warns if most of the labelled boxes are inverted or off a map of this size.
void warn_of_dropped_boxes(const Call& call, const BoxArguments& at, int64_t height, int64_t width);

}  // namespace lossops::detection
