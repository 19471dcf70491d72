// The segments' best scores for a few anchors, in the pass that rounds the references. A separate
// product would read those again, and leave most of its tiles empty. See Note [The prefilter].
#pragma once

#include "ops/mining/cuda/round_points.cuh"
#include "ops/mining/cuda/segment_product.cuh"

namespace lossops::mining {

inline constexpr int kAnchorsPerWarp = kWarp / kQuad;

// A warp scores the block's segment for its anchors, which start at `first_anchor`. Anchors and
// references past the end repeat the last.
LOSSOPS_INLINE void score_segment(const ScoredTile& scored, int first_anchor,
                                  const int64_t* reference_labels) {
  const Batch& batch = scored.tile.batch;
  const int lane = threadIdx.x % kWarp;
  const int first = blockIdx.x * kSegment;
  const auto anchor_at = [&](int i) {
    return min<int64_t>(first_anchor + i, scored.tile.rows - 1);
  };
  const int last = static_cast<int>(batch.references.points.rows()) - 1 - first;
  const auto reference_of = [&](int tile, int half) {
    return min(reference_in_tile(tile, half), last);
  };
  const auto products = multiply_tiles(scored.anchors.points.address(anchor_at(lane / kQuad)),
                                       scored.references.points, first, reference_of);
  LOSSOPS_UNROLL
  for (int column = 0; column < 2; ++column) {
    const int64_t anchor = anchor_at(2 * (lane % kQuad) + column);
    const int64_t label = batch.anchors.labels[anchor];
    BestScores best = BestScores::none();
    LOSSOPS_UNROLL
    for (int i = 0; i < 2 * kQuad; ++i) {
      const float4& sums = products[i / 2];
      const Array<float, 4> of_tile{sums.x, sums.y, sums.z, sums.w};
      const int index = reference_of(i / 2, i % 2);
      best.consider(score_of(scored.references.magnitudes[first + index].sq_norm,
                             of_tile[2 * (i % 2) + column]),
                    reference_labels[index] == label);
    }
    LOSSOPS_UNROLL
    for (int distance = kQuad; distance < kWarp; distance *= 2) {
      best = {{max(best[0], __shfl_xor_sync(kEveryLane, best[0], distance)),
               max(best[1], __shfl_xor_sync(kEveryLane, best[1], distance))}};
    }
    if (lane < kQuad) {
      scored.best_scores[anchor * scored.segments + blockIdx.x] = best;
    }
  }
}

// A block takes a segment, and reads its rounded points back while they are in the cache.
template <bool kAlignedF32>
__global__ void __launch_bounds__(kThreads, 3)
    round_and_score_kernel(const __grid_constant__ Rounding<kAlignedF32> rounding,
                           const __grid_constant__ ScoredTile scored) {
  __shared__ int64_t labels[kSegment];
  const int64_t first = int64_t{blockIdx.x} * kSegment;
  const Matrix& points = rounding.point_set.points;
  const int64_t label =
      rounding.point_set.labels[min<int64_t>(first + threadIdx.x % kSegment, points.rows() - 1)];
  const cuda::ThreadGroup group(rounding.group_size);
  for (int i = group.index(); i < kSegment; i += group.per_block()) {
    round_point(rounding, first + i);
  }
  if (threadIdx.x < kSegment) {
    labels[threadIdx.x] = label;
  }
  __syncthreads();
  for (int anchor = threadIdx.x / kWarp * kAnchorsPerWarp; anchor < scored.tile.rows;
       anchor += kWarps * kAnchorsPerWarp) {
    score_segment(scored, anchor, labels);
  }
}

}  // namespace lossops::mining
