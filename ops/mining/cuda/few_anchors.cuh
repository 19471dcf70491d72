// The segments' best scores for a few anchors, in the pass that rounds the references. A separate
// product would read those again, and leave most of its tiles empty. See Note [The prefilter].
#pragma once

#include "ops/mining/cuda/best_scores.cuh"
#include "ops/mining/cuda/round_points.cuh"
#include "ops/mining/cuda/segment_product.cuh"

namespace lossops::mining {

inline constexpr int kAnchorsPerWarp = kWarp / kQuad;
inline constexpr int kScoringBlocksPerSm = 4;

// A block's copy of its segment.
struct SharedSegment {
  // A quad reads half a line of the banks, so the next quad's reference starts in the other half.
  static constexpr int kPitch = kMaxFewAnchorsWidth * sizeof(__nv_bfloat16) + cuda::kLineBytes / 2;

  alignas(16) char points[kSegment][kPitch];
  int64_t labels[kSegment];
  float sq_norms[kSegment];
};

// A warp scores the block's segment for its anchors, which start at `first_anchor`. Those past
// the end repeat the last.
LOSSOPS_INLINE void score_segment(const ScoredTile& scored, int first_anchor,
                                  const SharedSegment& segment) {
  const Batch& batch = scored.tile.batch;
  const int lane = threadIdx.x % kWarp;
  const auto anchor_at = [&](int i) {
    return min<int64_t>(first_anchor + i, scored.tile.rows - 1);
  };
  const Matrix& anchors = scored.anchors.points;
  const auto products = multiply_tiles(
      anchors.address(anchor_at(lane / kQuad)), static_cast<int>(anchors.strides[0]),
      [&](int tile, int half, int at) {
        return *reinterpret_cast<const uint4*>(segment.points[reference_in_tile(tile, half)] + at);
      });
  LOSSOPS_UNROLL
  for (int column = 0; column < 2; ++column) {
    const int64_t anchor = anchor_at(2 * (lane % kQuad) + column);
    const int64_t label = batch.anchors.labels[anchor];
    BestScores best = BestScores::none();
    LOSSOPS_UNROLL
    for (int i = 0; i < 2 * kQuad; ++i) {
      const float4& sums = products[i / 2];
      const Array<float, 4> of_tile{sums.x, sums.y, sums.z, sums.w};
      const int index = reference_in_tile(i / 2, i % 2);
      best.consider(score_of(segment.sq_norms[index], of_tile[2 * (i % 2) + column]),
                    segment.labels[index] == label);
    }
    best = best_of_lanes<kWarp / kQuad, kQuad>(best);
    if (lane < kQuad) {
      scored.best_scores[anchor * scored.segments + blockIdx.x] = best;
    }
  }
}

// A block takes a segment. References past the end repeat the last.
template <bool kAlignedF32>
__global__ void __launch_bounds__(kThreads, kScoringBlocksPerSm)
    round_and_score_kernel(const __grid_constant__ Rounding<kAlignedF32> rounding,
                           const __grid_constant__ ScoredTile scored) {
  __shared__ SharedSegment segment;
  const PointSet& references = rounding.point_set;
  const cuda::ThreadGroup group(rounding.group_size);
  const auto index_of = [&](int i) {
    return min(int64_t{blockIdx.x} * kSegment + i, references.points.rows() - 1);
  };
  // With this prefetch, only a group's first reference waits for memory.
  constexpr int kLineFloats = cuda::kLineBytes / sizeof(float);
  constexpr int kThreadsPerReference = kThreads / kSegment;
  for (int column = threadIdx.x % kThreadsPerReference * kLineFloats;
       column < references.points.columns(); column += kThreadsPerReference * kLineFloats) {
    cuda::prefetch(references.points.address(index_of(threadIdx.x / kThreadsPerReference), column));
  }
  for (int i = group.index(); i < kSegment; i += group.per_block()) {
    const int64_t index = index_of(i);
    const int64_t label = references.labels[index];
    const float sq_norm = round_point(rounding, index, [&]<class Pack>(int column, Pack pack) {
      *reinterpret_cast<Pack*>(segment.points[i] + column * sizeof(__nv_bfloat16)) = pack;
    });
    if (group.lane() == 0) {
      segment.labels[i] = label;
      segment.sq_norms[i] = sq_norm;
    }
  }
  __syncthreads();
  for (int anchor = threadIdx.x / kWarp * kAnchorsPerWarp; anchor < scored.tile.rows;
       anchor += kWarps * kAnchorsPerWarp) {
    score_segment(scored, anchor, segment);
  }
}

}  // namespace lossops::mining
