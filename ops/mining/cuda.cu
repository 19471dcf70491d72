#include "ops/mining/cuda/few_anchors.cuh"
#include "ops/mining/cuda/gather.cuh"
#include "ops/mining/cuda/pair_sums.cuh"
#include "ops/mining/cuda/prefilter.cuh"
#include "ops/mining/cuda/score_products.cuh"

namespace lossops::mining {

template <Backend kBackendTag, class Real>
int Kernels<kBackendTag, Real>::splits_for(int64_t rows, int64_t columns, int64_t depth,
                                           bool symmetric) {
  return best_splits(block_tiles_of(rows, columns, symmetric), depth);
}

template <Backend kBackendTag, class Real>
void Kernels<kBackendTag, Real>::sum_sq_dists(const PairSums<Real>& sums) {
  sum_pairs<SqDistTerm>(sums);
}

template <Backend kBackendTag, class Real>
void Kernels<kBackendTag, Real>::sum_pair_grads(const PairSums<Real>& sums) {
  sum_pairs<PairGradTerm>(sums);
}

template <Backend kBackendTag, class Real>
void Kernels<kBackendTag, Real>::gather(const Gather<Real>& gather) {
  launch_gather(gather);
}

template struct Kernels<kBackend, float>;
template struct Kernels<kBackend, double>;

bool PrefilterKernels::pays_for(double multiplications) {
  constexpr double kMinPerMultiprocessor = 4e6;
  // Ampere is the first with bfloat16 products.
  return multiplications >= kMinPerMultiprocessor * cuda::multiprocessors() &&
         cuda::compute_capability_major() >= 8;
}

void PrefilterKernels::round_points(const PointSet& point_set, const Matrix& centre,
                                    const RoundedSet& out) {
  with_rounding(point_set, centre, out,
                [&]<bool kAlignedF32>(const Rounding<kAlignedF32>& rounding) {
                  cuda::launch(round_points_kernel<kAlignedF32>,
                               ceil_div<int64_t>(out.points.rows(), kThreads / rounding.group_size),
                               kThreads, rounding);
                });
}

void PrefilterKernels::round_and_score(const ScoredTile& scored, const Matrix& centre) {
  with_rounding(scored.tile.batch.references, centre, scored.references,
                [&]<bool kAlignedF32>(const Rounding<kAlignedF32>& rounding) {
                  cuda::launch(round_and_score_kernel<kAlignedF32>, scored.segments, kThreads,
                               rounding, scored);
                });
}

void PrefilterKernels::bound_segments(const ScoredTile& scored) {
  cuda::launch(bound_segments_kernel, ceil_div(scored.segments, kWarps), kThreads, scored);
}

void PrefilterKernels::score_products(const ScoredTile& scored) {
  const int blocks_across = ceil_div(scored.segments, kScoredSegments);
  cuda::launch(score_products_kernel,
               ceil_div<int64_t>(scored.tile.rows, kScoredRows) * blocks_across, kThreads, scored,
               blocks_across);
}

void PrefilterKernels::mine(const ScoredTile& scored) {
  const Matrix& points = scored.tile.batch.references.points;
  // Tensor cores may truncate where they add, which costs a whole unit in the last place.
  const float sum_error = static_cast<float>(points.columns() + 32) * 0x1p-23F;
  // With more work than this, the exact kernels are about as quick.
  const auto max_work = static_cast<int>(64 + points.rows() / 64);
  const auto parts = static_cast<int>(std::clamp<int64_t>(
      std::min<int64_t>(scored.segments / kMinSegmentsInPart,
                        cuda::multiprocessors() * kSearchPartsPerSm / scored.tile.rows),
      1, kMaxSearchParts));
  const Matrix& own_points = scored.tile.batch.anchors.points;
  with_alignment<float>({own_points, points}, [&](auto aligned_f32) {
    constexpr bool kAlignedF32 = decltype(aligned_f32)::value;
    using Points = Vec4Matrix<float, kAlignedF32>;
    cuda::launch(prefilter_kernel<kAlignedF32>, scored.tile.rows, parts * kSearchThreads,
                 PrefilterArgs<kAlignedF32>{scored, Points(own_points), Points(points), sum_error,
                                            max_work, ceil_div(scored.segments, parts)});
  });
}

}  // namespace lossops::mining
