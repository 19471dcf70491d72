// The kernels of the general path on CUDA.
#include "ops/families/linear/cuda/logit_rows.cuh"
#include "ops/families/linear/cuda/scaling.cuh"
#include "ops/families/linear/cuda/symmetric.cuh"

namespace lossops::linear {
namespace {

// Launches a kernel that gives each row a thread group, and whose last parameter is a group's size.
template <class Kernel, class... Arguments>
void launch_groups(Kernel kernel, int64_t rows, int group, const Arguments&... arguments) {
  constexpr int kMinThreads = 128;
  const int threads = group > cuda::kWarp ? group : kMinThreads;
  cuda::launch(kernel, ceil_div<int64_t>(rows, threads / group), threads, arguments..., group);
}

template <class Real>
int logit_group(const Batch<Real>& batch, int max_threads) {
  return cuda::power_of_two_below(batch.classes / (kRowWidth * kRowPacks<Real>), max_threads);
}

// Calls `visit` with the number of neighbouring elements that a thread can take at once.
template <class Real, class Visit>
void with_scale_width(const Scaling<Real>& scaling, const Matrix& vectors, Visit visit) {
  if constexpr (sizeof(Real) == 4) {
    if (scaling.in.has_packs_of(kScaleWidth) && scaling.out.has_packs_of(kScaleWidth) &&
        vectors.has_packs_of(kScaleWidth) && scaling.out.type != Type::f64) {
      return visit.template operator()<kScaleWidth>();
    }
  }
  visit.template operator()<1>();
}

}  // namespace

template <Backend kBackendTag, class Real>
void Kernels<kBackendTag, Real>::run_rows(const Batch<Real>& batch, const Chunk& chunk) {
  launch_groups(logit_rows_kernel<Real>, chunk.input.rows(),
                logit_group(batch, kMaxRowThreads * 4 / sizeof(Real)), batch, chunk);
}

template <Backend kBackendTag, class Real>
void Kernels<kBackendTag, Real>::scale_rows(const Scaling<Real>& scaling) {
  const int64_t elements = scaling.in.rows() * scaling.in.columns();
  with_scale_width(scaling, scaling.in, [&]<int kWidth>() {
    cuda::launch(scale_rows_kernel<Real, kWidth>,
                 ceil_div<int64_t>(elements, kWidth * kScaleThreads), kScaleThreads, scaling);
  });
}

template <Backend kBackendTag, class Real>
void Kernels<kBackendTag, Real>::normalize_rows(const Scaling<Real>& scaling, const Matrix& vectors,
                                                bool is_grad) {
  with_scale_width(scaling, vectors, [&]<int kWidth>() {
    // A very wide row gets a block, as a thread's long serial sum would lose digits.
    const int64_t packs = vectors.columns() / kWidth;
    const int group =
        packs > 32 * cuda::kWarp ? kScaleThreads : cuda::power_of_two_below(packs, cuda::kWarp);
    launch_groups(normalize_rows_kernel<Real, kWidth>, vectors.rows(), group, scaling, vectors,
                  is_grad);
  });
}

template <Backend kBackendTag, class Real>
void Kernels<kBackendTag, Real>::sum_columns(const Batch<Real>& batch, const Chunk& chunk) {
  cuda::launch(sum_columns_kernel<Real>, ceil_div<int64_t>(batch.rows, cuda::kWarp),
               kColumnWarps * cuda::kWarp, batch, chunk);
}

template <Backend kBackendTag, class Real>
void Kernels<kBackendTag, Real>::finish_pairs(const Batch<Real>& batch,
                                              const PairGrads<Real>& grads) {
  cuda::launch(finish_pairs_kernel<Real>, ceil_div<int64_t>(batch.classes, kPairThreads),
               kPairThreads, batch, grads);
}

template <Backend kBackendTag, class Real>
void Kernels<kBackendTag, Real>::write_pair_grads(const Batch<Real>& batch, const Chunk& chunk,
                                                  const PairGrads<Real>& grads) {
  launch_groups(pair_grads_kernel<Real>, chunk.input.rows(), logit_group(batch, kPairThreads),
                batch, chunk, grads);
}

template struct Kernels<kBackend, float>;
template struct Kernels<kBackend, double>;

}  // namespace lossops::linear
