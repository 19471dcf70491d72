#include "ops/mining/cuda/gather.cuh"
#include "ops/mining/cuda/pair_sums.cuh"
#include "ops/mining/cuda/screen.cuh"

namespace lossops::mining {
namespace {

__global__ void __launch_bounds__(kThreads)
    total_kernel(const __grid_constant__ cuda::Totals totals, const Tally* tallies, int64_t count) {
  Tally sum{};
  for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < count; i += gridDim.x * kThreads) {
    sum = {sum[0] + tallies[i][0], sum[1] + tallies[i][1]};
  }
  cuda::contribute(totals, sum);
}

}  // namespace

template <Backend kTarget, class Real>
int Kernels<kTarget, Real>::planes_for(int64_t rows, int64_t columns, int64_t depth,
                                       bool symmetric) {
  return best_planes(patches_of(rows, columns, symmetric), depth);
}

template <Backend kTarget, class Real>
void Kernels<kTarget, Real>::sum_squares(const PairSums<Real>& sums) {
  sum_pairs<SquareTerm>(sums);
}

template <Backend kTarget, class Real>
void Kernels<kTarget, Real>::sum_pulls(const PairSums<Real>& sums) {
  sum_pairs<PullTerm>(sums);
}

template <Backend kTarget, class Real>
void Kernels<kTarget, Real>::total(const Job& job, const Tally* tallies, int64_t count) {
  cuda::launch(total_kernel, job, {ceil_div<int64_t>(count, 8 * kThreads), kThreads}, tallies,
               count);
}

template <Backend kTarget, class Real>
void Kernels<kTarget, Real>::gather(const Gather<Real>& gather) {
  launch_gather(gather);
}

template struct Kernels<kBackend, float>;
template struct Kernels<kBackend, double>;

bool Screen::pays_for(double terms) {
  constexpr double kLeastPerMultiprocessor = 4e6;
  if (terms < kLeastPerMultiprocessor * cuda::multiprocessors()) {
    return false;
  }
  int device = 0;
  int major = 0;
  cuda::check(cudaGetDevice(&device));
  cuda::check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
  return major >= 8;  // the first with bfloat16 products
}

void Screen::sketch(const Side& side, const float* centre, const Matrix& rounded,
                    Sketch* sketches) {
  each_row<kBackend, float>(
      SketchPoints{side, Quads<float>(side.points), centre, rounded, sketches}, rounded.rows,
      rounded.columns / kQuad);
}

void Screen::mine(const Tile<float>& tile, const Sketch* anchors, const Sketch* references) {
  const Matrix& points = tile.batch.references.points;
  // Tensor cores may truncate where they add, which costs a whole unit in the last place.
  const float sum_error = static_cast<float>(points.columns + 32) * 0x1p-23F;
  // Beyond this, the exact kernels are about as quick.
  const auto patience = static_cast<int>(32 + points.rows / 128);
  const Matrix& own_points = tile.batch.anchors.points;
  with_plainness<float>({own_points, points}, [&](auto plain) {
    constexpr bool kPlain = decltype(plain)::value;
    using Points = Quads<float, kPlain>;
    launch(screen_kernel<kPlain>, ceil_div<int64_t>(tile.rows, kScreenRows), kThreads,
           ScreenLaunch<kPlain>{tile, Points(own_points), Points(points), anchors, references,
                                sum_error, patience});
  });
}

}  // namespace lossops::mining
