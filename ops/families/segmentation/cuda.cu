// The segmentation family's kernels on CUDA. A block takes one part of an image.
#include "ops/families/segmentation/cuda/staged_tile.cuh"
#include "ops/families/segmentation/totals.h"

namespace lossops::segmentation {
namespace {

using cuda::Memory;

constexpr int kThreads = 256;
constexpr int kMaxThreads = 512;
constexpr int kTotalThreads = 1024;
static_assert(kMaxThreads * kOwnClasses >= kMaxClasses);
constexpr int kTileBytes =
    72 << 10;  // This is for both buffers. About three blocks fit on an H100's SM.
constexpr int kMaxPositions = 1024;
constexpr int64_t kMaxScratchBytes = 6'000'000;

// Beside its tile, forward keeps a count for each class.
int forward_bytes(const Partition& partition) { return partition.layout.classes * sizeof(int); }

template <class T, class Real>
__global__ void __launch_bounds__(kMaxThreads, sizeof(Real) == 4 ? 2 : 1)
    part_sums_kernel(const __grid_constant__ Images<Real> images,
                     const __grid_constant__ Partition partition,
                     const __grid_constant__ Parts<Real> parts) {
  extern __shared__ __align__(kPackBytes) char shared[];
  StagedTile<T, Real> tile(images, partition, shared);
  int* counts = reinterpret_cast<int*>(shared + tile.bytes(partition));
  const int classes = images.classes();
  for (int column = threadIdx.x; column < classes; column += blockDim.x) {
    counts[column] = 0;
  }

  Array<double, 2> totals[kOwnClasses] = {};  // Each is an intersection and a predicted sum.
  Array<double, 1> loss{};
  tile.for_each_tile([&] {
    tile.template along_classes</*kWeighs=*/false>(
        nullptr, [&](int label, T&, const RowSoftmax<Real>& softmax, Real) {
          loss[0] += mul_no_nan(images.weight_of(label), softmax.nll);
          atomicAdd(counts + label, 1);
          return Real(0);
        });
    Array<Real, 2> sums[kOwnClasses] = {};
    tile.template along_positions</*kWrites=*/false>(
        [&](int i, T logit, const Position<Real>& position) {
          const Real e = position.exp_of(static_cast<Real>(logit));
          const Real intersection = sums[i][0] + e * position.factor;
          const Real predicted = sums[i][1] + e * position.factor;
          sums[i] = {position.label == tile.own_class(i) ? intersection : sums[i][0],
                     position.label >= 0 ? predicted : sums[i][1]};
        });
    LOSSOPS_UNROLL
    for (int i = 0; i < kOwnClasses; ++i) {
      totals[i] = {totals[i][0] + sums[i][0], totals[i][1] + sums[i][1]};
    }
  });

  loss = cuda::ThreadGroup(blockDim.x).total(loss);
  if (threadIdx.x == 0) {
    parts.losses[blockIdx.x] = loss[0];
  }
  // The slices' totals take the place of the tile.
  auto* of_slice = reinterpret_cast<Array<double, 2>*>(shared);
  LOSSOPS_UNROLL
  for (int i = 0; i < kOwnClasses; ++i) {
    if (tile.slice() < partition.slices && tile.own_class(i) < classes) {
      of_slice[tile.slice() * classes + tile.own_class(i)] = totals[i];
    }
  }
  __syncthreads();
  for (int column = threadIdx.x; column < classes; column += blockDim.x) {
    Array<double, 2> sums{};
    for (int slice = 0; slice < partition.slices; ++slice) {
      const Array<double, 2> own = of_slice[slice * classes + column];
      sums = {sums[0] + own[0], sums[1] + own[1]};
    }
    parts.sums[int64_t{blockIdx.x} * classes + column] = {
        static_cast<Real>(sums[0]), static_cast<Real>(sums[1]), counts[column]};
  }
}

// A group of at most a warp takes a class of an image.
template <class Real>
__global__ void __launch_bounds__(kThreads)
    class_sums_kernel(const __grid_constant__ Images<Real> images,
                      const __grid_constant__ Parts<Real> parts,
                      const __grid_constant__ ClassSums<Real> sums, int group_size) {
  const cuda::ThreadGroup group(group_size);
  add_parts(images, parts, sums, int64_t{blockIdx.x} * group.per_block() + group.index(), group);
}

// The one block first makes the class sums too, if it is given a group's size for that.
template <class Real>
__global__ void __launch_bounds__(kTotalThreads)
    totals_kernel(const __grid_constant__ Images<Real> images,
                  const __grid_constant__ Parts<Real> parts,
                  const __grid_constant__ Results<Real> results, int group_size) {
  if (group_size > 0) {
    const cuda::ThreadGroup group(group_size);
    add_parts(images, parts, results.sums, group.index(), group);
    __syncthreads();
  }
  write_totals<Memory>(images, parts, results, cuda::ThreadGroup(blockDim.x));
}

// Beside its tile, backward keeps two upstream gradients for each class.
template <class Real>
int backward_bytes(const Partition& partition) {
  return 2 * partition.layout.classes * sizeof(Real);
}

template <class T, class Real>
__global__ void __launch_bounds__(kMaxThreads, sizeof(Real) == 4 ? 2 : 1)
    gradient_kernel(const __grid_constant__ Images<Real> images,
                    const __grid_constant__ Partition partition,
                    const __grid_constant__ Upstream upstream) {
  extern __shared__ __align__(kPackBytes) char shared[];
  StagedTile<T, Real> tile(images, partition, shared);
  auto* by_predicted = reinterpret_cast<Real*>(shared + tile.bytes(partition));
  Real* by_intersection = by_predicted + images.classes();
  for (int column = threadIdx.x; column < images.classes(); column += blockDim.x) {
    by_predicted[column] = upstream.of<Memory, Real>(upstream.by_predicted, tile.image(), column);
    by_intersection[column] =
        upstream.of<Memory, Real>(upstream.by_intersection, tile.image(), column);
  }
  const Real scale = gradient_scale<Memory, Real>(upstream.cross_entropy);

  tile.for_each_tile([&] {
    tile.template along_classes</*kWeighs=*/true>(
        by_predicted,
        [&](int label, T& logit, const RowSoftmax<Real>& softmax, Real weighted_rest) {
          const PositionGrads<Real> grads(softmax, weighted_rest,
                                          by_predicted[label] + by_intersection[label],
                                          scale * images.weight_of(label));
          logit = static_cast<T>(grads.of_label);
          return grads.shift;
        });
    const Real own[kOwnClasses] = {by_predicted[tile.own_class(0)],
                                   by_predicted[min(tile.own_class(1), images.classes() - 1)]};
    tile.template along_positions</*kWrites=*/true>(
        [&](int i, T& logit, const Position<Real>& position) {
          const Real p = position.exp_of(static_cast<Real>(logit)) * position.factor;
          const T grad = static_cast<T>(position.label < 0 ? 0 : p * (own[i] + position.shift));
          logit = position.label == tile.own_class(i) ? logit : grad;
        });
    tile.store();
  });
}

// A kernel that has a block for each part.
template <class T, class Real, class Last>
class PartsLaunch {
 public:
  // `own_bytes` gives the shared memory that the kernel takes beside its tile.
  PartsLaunch(void (*kernel)(Images<Real>, Partition, Last), const Images<Real>& images,
              int (*own_bytes)(const Partition&))
      : kernel_(reinterpret_cast<const void*>(kernel)), images_(images) {
    const int classes = images.classes();
    const int most_bytes = cuda::shared_bytes_per_block() - kStaticBytes;
    // With many classes few blocks fit on an SM, so each needs more threads.
    partition_.threads = classes > kThreads ? kMaxThreads : kThreads;
    partition_.columns = ceil_div(classes, kOwnClasses);
    const int slices = partition_.threads / partition_.columns;
    partition_.run = images.loop.column_major ? cuda::power_of_two_below(slices, 4) : 1;
    partition_.slices = slices - slices % partition_.run;
    // A tile has a whole number of positions for each thread, or a power of two below one each.
    int positions = std::min<int>(kTileBytes / (2 * classes * sizeof(T) + sizeof(Position<Real>)),
                                  kMaxPositions);
    do {
      positions = positions >= partition_.threads
                      ? positions - positions % partition_.threads
                      : cuda::power_of_two_below(positions, kMaxThreads);
      partition_.layout = layout_of(positions, classes, images.loop.column_major, sizeof(T));
      shared_bytes_ = StagedTile<T, Real>::bytes(partition_) + own_bytes(partition_);
      positions /= 2;
    } while (shared_bytes_ > most_bytes && positions > 0);

    const int64_t resident =
        cuda::multiprocessors() *
        cuda::blocks_that_fit(kernel_, partition_.threads, shared_bytes_, most_bytes);
    // With few parts for each image, one wave of blocks could leave many SMs short of work.
    const int waves = images.count > resident / 8 ? 4 : 1;
    const int64_t blocks =
        std::min<int64_t>(waves * resident, kMaxScratchBytes / (classes * sizeof(PartSums<Real>)));
    partition_.tiles = images.tiles(partition_.layout.positions);
    partition_.parts = static_cast<int>(std::max<int64_t>(
        std::min(blocks / std::max<int64_t>(images.count, 1), partition_.tiles), 1));
  }

  [[nodiscard]] int parts() const { return partition_.parts; }

  void run(Last last) {
    void* arguments[] = {const_cast<Images<Real>*>(&images_), &partition_, &last};
    if (images_.count > 0) {
      cuda::check(cudaLaunchKernel(kernel_, images_.count * parts(), partition_.threads, arguments,
                                   shared_bytes_, cuda::current_stream()));
    }
  }

 private:
  static constexpr int kStaticBytes = 512;  // A block's reduction takes no more than this.

  const void* kernel_;
  const Images<Real>& images_;
  Partition partition_{};
  int shared_bytes_;
};

// Calls `visit` with the type of the logits.
template <class Real, class Visit>
void with_logit_type(const Images<Real>& images, Visit visit) {
  if constexpr (sizeof(Real) == 8) {
    visit.template operator()<double>();
  } else if (images.loop.inputs[0].type == Type::f16) {
    visit.template operator()<__half>();
  } else if (images.loop.inputs[0].type == Type::bf16) {
    visit.template operator()<__nv_bfloat16>();
  } else {
    visit.template operator()<float>();
  }
}

}  // namespace

template <Backend kBackendTag, class Real>
void Kernels<kBackendTag, Real>::forward(const Images<Real>& images, const Results<Real>& results) {
  with_logit_type(images, [&]<class T>() {
    PartsLaunch<T, Real, Parts<Real>> launch(part_sums_kernel<T, Real>, images, forward_bytes);
    const int64_t blocks = images.count * launch.parts();
    const cuda::Scratch sums(blocks * images.classes() * sizeof(PartSums<Real>));
    const cuda::Scratch losses(blocks * sizeof(double));
    const Parts<Real> parts{launch.parts(), sums.as<PartSums<Real>>(), losses.as<double>()};
    launch.run(parts);
    const int group = cuda::power_of_two_below(parts.count, cuda::kWarp);
    const int64_t count = images.count * images.classes();
    const bool fits_a_block = count * group <= kTotalThreads;
    cuda::launch(class_sums_kernel<Real>,
                 fits_a_block ? 0 : ceil_div<int64_t>(count, kThreads / group), kThreads, images,
                 parts, results.sums, group);
    cuda::launch(totals_kernel<Real>, 1, kTotalThreads, images, parts, results,
                 fits_a_block ? group : 0);
  });
}

template <Backend kBackendTag, class Real>
void Kernels<kBackendTag, Real>::backward(const Images<Real>& images, const Upstream& upstream) {
  with_logit_type(images, [&]<class T>() {
    PartsLaunch<T, Real, Upstream>(gradient_kernel<T, Real>, images, backward_bytes<Real>)
        .run(upstream);
  });
}

template struct Kernels<kBackend, float>;
template struct Kernels<kBackend, double>;

}  // namespace lossops::segmentation
