// The segments' best scores from stored products. See Note [The prefilter].
#pragma once

#include "ops/mining/cuda/best_scores.cuh"
#include "ops/mining/cuda/vec4.cuh"

namespace lossops::mining {

// A block takes this many rows and segments, so that it reads a reference's label and norm once for
// several anchors.
inline constexpr int kScoredRows = 8;
inline constexpr int kScoredSegments = kThreads * kVec4 / kSegment;

static __global__ void __launch_bounds__(kThreads)
    score_products_kernel(const __grid_constant__ ScoredTile scored, unsigned blocks_across) {
  const Tile<float>& tile = scored.tile;
  constexpr int kLanesPerSegment = kSegment / kVec4;
  const cuda::ThreadGroup group(kLanesPerSegment);
  const int64_t first_row = int64_t{blockIdx.x / blocks_across} * kScoredRows;
  const int segment = blockIdx.x % blocks_across * kScoredSegments + group.index();
  // Threads past the end repeat the last row or reference.
  const auto row_of = [&](int i) { return min(first_row + i, tile.rows - 1); };
  const int last = static_cast<int>(tile.batch.references.points.rows()) - 1;
  const int first = min(segment * kSegment + group.lane() * kVec4, last & -kVec4);
  Array<cuda::Pack<float, kVec4>, kScoredRows> products;
  LOSSOPS_UNROLL
  for (int i = 0; i < kScoredRows; ++i) {
    const auto* at = reinterpret_cast<const char*>(tile.sq_dists.row(row_of(i)) + first);
    products[i] = cuda::Pack<float, kVec4>::load<cuda::Eviction::first>(at);
  }

  Array<BestScores, kScoredRows> best;
  LOSSOPS_UNROLL
  for (BestScores& of_row : best.items) {
    of_row = BestScores::none();
  }
  LOSSOPS_UNROLL
  for (int j = 0; j < kVec4; ++j) {
    const int index = min(first + j, last);
    const int64_t label = tile.batch.references.labels[index];
    const float sq_norm = scored.references.magnitudes[index].sq_norm;
    LOSSOPS_UNROLL
    for (int i = 0; i < kScoredRows; ++i) {
      best[i].consider(score_of(sq_norm, products[i][j]),
                       label == tile.batch.anchors.labels[tile.first + row_of(i)]);
    }
  }
  LOSSOPS_UNROLL
  for (int i = 0; i < kScoredRows; ++i) {
    const BestScores of_segment = best_of_lanes<kLanesPerSegment>(best[i]);
    if (group.lane() == 0 && segment < scored.segments && first_row + i < tile.rows) {
      scored.best_scores[(first_row + i) * scored.segments + segment] = of_segment;
    }
  }
}

}  // namespace lossops::mining
