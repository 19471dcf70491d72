#include "ops/mining/cuda/gather.cuh"
#include "ops/mining/cuda/pair_sums.cuh"
#include "ops/mining/cuda/prefilter.cuh"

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

void PrefilterKernels::round_points(const PointSet& point_set, const float* centre,
                                    const Matrix& rounded, RoundedPoint* rounded_points) {
  each_row<kBackend, float>(
      RoundPoints{point_set, Vec4Matrix<float>(point_set.points), centre, rounded, rounded_points},
      rounded.rows(), rounded.columns() / kVec4);
}

void PrefilterKernels::mine(const Tile<float>& tile, const RoundedPoint* anchors,
                            const RoundedPoint* references) {
  const Matrix& points = tile.batch.references.points;
  // Tensor cores may truncate where they add, which costs a whole unit in the last place.
  const float sum_error = static_cast<float>(points.columns() + 32) * 0x1p-23F;
  // With more candidates than this, the exact kernels are about as quick.
  const auto max_candidates = static_cast<int>(32 + points.rows() / 128);
  const Matrix& own_points = tile.batch.anchors.points;
  with_alignment<float>({own_points, points}, [&](auto aligned_f32) {
    constexpr bool kAlignedF32 = decltype(aligned_f32)::value;
    using Points = Vec4Matrix<float, kAlignedF32>;
    cuda::launch(prefilter_kernel<kAlignedF32>, ceil_div<int64_t>(tile.rows, kPrefilterRows),
                 kThreads,
                 PrefilterArgs<kAlignedF32>{tile, Points(own_points), Points(points), anchors,
                                            references, sum_error, max_candidates});
  });
}

}  // namespace lossops::mining
