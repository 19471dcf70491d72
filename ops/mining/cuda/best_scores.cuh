// The merge of lanes' best scores. See Note [The prefilter].
#pragma once

#include "ops/cuda/thread_group.cuh"
#include "ops/mining/prefilter_args.h"

namespace lossops::mining {

// `kLanes` lanes, `kStride` apart, each get the best of their scores. A whole warp calls this.
template <int kLanes, int kStride = 1>
LOSSOPS_INLINE BestScores best_of_lanes(BestScores best) {
  LOSSOPS_UNROLL
  for (int distance = kStride; distance < kLanes * kStride; distance *= 2) {
    LOSSOPS_UNROLL
    for (float& score : best.items) {
      score = max(score, __shfl_xor_sync(cuda::kEveryLane, score, distance));
    }
  }
  return best;
}

}  // namespace lossops::mining
