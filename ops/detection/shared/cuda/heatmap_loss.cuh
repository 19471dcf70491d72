// The losses against a stored heatmap on CUDA. The L1 terms take further blocks of the focal term's
// launch.
#pragma once

#include "ops/detection/shared/heatmap_loss.h"
#include "ops/families/pointwise/cuda/pointwise.cuh"

namespace lossops {
namespace cuda {

// The L1 terms are small, so each gets only this many blocks for each SM.
template <bool kGradients>
inline constexpr int kL1BlocksPerSm = kGradients ? 1 : 2;

// With `nonzero`, block i takes chunk i of the one row. See Note [Zero chunks].
template <class LoadPolicy, bool kGradients, class Formula>
Partition partition_heatmap(const KernelArgs& args, const bool* nonzero) {
  if (nonzero == nullptr) {
    return partition_rows<LoadPolicy, kGradients, Formula>(args);
  }
  const auto chunks = ceil_div<int64_t>(args.cols, kZeroChunkElements);
  return {PointwiseTuning::kThreads, kZeroChunkElements, chunks, chunks};
}

template <class LoadPolicy>
__global__ void __launch_bounds__(PointwiseTuning::kThreads,
                                  (PointwiseTuning::kMinBlocksPerSm<LoadPolicy, CountObjects>))
    count_objects_kernel(const __grid_constant__ GridReduction reduction,
                         const __grid_constant__ BoundFormula<CountObjects> target,
                         const __grid_constant__ Partition partition, bool* nonzero) {
  using Real = typename LoadPolicy::Real;
  const KernelArgs& args = target.args;
  for_each_block<Real, false>(
      reduction, partition.blocks, [&](int64_t block, Real scale, Sums& sums) {
        const RowChunk chunk(args, partition, block);
        PointwiseLoop<LoadPolicy, false, CountObjects> loop{
            reduction.flags, target.formula, args, {args, chunk.row}, scale};
        if (chunk.exists(args)) {
          loop.run(chunk, sums);
        }
        if (nonzero != nullptr) {
          const bool found = __syncthreads_or(loop.loss != 0);
          if (threadIdx.x == 0) {
            nonzero[block] = found;
          }
        }
      });
}

// The focal loss where the target is known to be 0.
template <class Focal>
struct Background : PointwiseFormula {
  static constexpr int kInputs = 1;
  static constexpr int kGrads = 1;

  Focal focal;

  template <class V>
  LOSSOPS_INLINE V value(V input) const {
    return focal.value(input, V(0));
  }

  template <class V>
  LOSSOPS_INLINE Array<V, kGrads> derivatives(V input) const {
    return focal.derivatives(input, V(0));
  }
};

template <class LoadPolicy, bool kGradients, class Focal>
LOSSOPS_INLINE void run_focal_block(const KernelFlags& flags, const BoundFormula<Focal>& focal,
                                    const Partition& partition, const bool* nonzero, int64_t block,
                                    typename LoadPolicy::Real scale, Sums& sums) {
  const KernelArgs& args = focal.args;
  const RowChunk chunk(args, partition, block);
  if (!chunk.exists(args)) {
    return;
  }
  if constexpr (kGradients && LoadPolicy::kVectorized) {
    if (nonzero != nullptr) {
      // Without this prefetch, the loads of the predictions would wait for that of the mark.
      const int column = threadIdx.x * (kLineBytes / sizeof(typename LoadPolicy::Prediction));
      if (column < kZeroChunkElements && chunk.first + column < args.cols) {
        prefetch(args.inputs[0].data + (chunk.first + column) * args.inputs[0].col_stride);
      }
      if (!nonzero[block] && isfinite(scale)) {
        using Loop =
            PointwiseLoop<LoadPolicy, kGradients, Background<Focal>, /*kFiniteScale=*/true>;
        const Background<Focal> background{{}, focal.formula};
        return Loop{flags, background, args, {args, chunk.row}, scale}.run(chunk, sums);
      }
    }
  }
  using Loop = PointwiseLoop<LoadPolicy, kGradients, Focal>;
  Loop{flags, focal.formula, args, {args, chunk.row}, scale}.run(chunk, sums);
}

// Returns the sum of this thread's losses. The loads are strided, as a mask has any type. This is
// not inlined, so that all kernels share it.
template <class Real, bool kGradients>
__device__ __noinline__ double run_l1_block(const KernelFlags& flags,
                                            const BoundFormula<MaskedL1>& term,
                                            const Partition& partition, int64_t block, Real scale) {
  constexpr int kMask = MaskedL1::kInputs - 1;
  const KernelArgs& args = term.args;
  const RowChunk chunk(args, partition, block);
  if (!chunk.exists(args)) {
    return 0;
  }
  PointwiseLoop<Strided<Real>, kGradients, MaskedL1> loop{
      flags, term.formula, args, {args, chunk.row}, scale};
  loop.for_each_tile(chunk, [&]<class Indexing>(const Indexing& tile_index) {
    // Most tiles hold no object, and then their other inputs are not read.
    StridedTile<Real, Indexing> mask;
    mask.template load<Eviction::normal>(args.inputs[kMask], loop.row.inputs[kMask], tile_index);
    bool has_object = false;
    for_packs(tile_index, [&](int pack) { has_object |= mask.get(pack, 0) == 1; });
    if (has_object) {
      loop.run_tile(tile_index);
    } else if (kGradients && flags.gradients) {
      store_zeros<Strided<Real>>(args, loop.row.grads, tile_index);
    }
  });
  return loop.loss;
}

// The terms' blocks follow each other in this order.
struct HeatmapPartitions {
  Partition focal;
  Array<Partition, L1Terms::kMaxCount> l1;
  int64_t blocks;
};

template <class LoadPolicy, bool kGradients, class Focal>
__global__ void __launch_bounds__(PointwiseTuning::kThreads,
                                  (PointwiseTuning::kMinBlocksPerSm<LoadPolicy, Focal>))
    heatmap_loss_kernel(const __grid_constant__ GridReduction reduction,
                        const __grid_constant__ BoundFormula<Focal> focal,
                        const __grid_constant__ L1Terms l1,
                        const __grid_constant__ HeatmapPartitions partitions, const bool* nonzero) {
  using Real = typename LoadPolicy::Real;
  const KernelFlags& flags = reduction.flags;
  for_each_block<Real, kGradients>(
      reduction, partitions.blocks, [&](int64_t block, Real scale, Sums& sums) {
        if (block < partitions.focal.blocks) {
          return run_focal_block<LoadPolicy, kGradients>(flags, focal, partitions.focal, nonzero,
                                                         block, scale, sums);
        }
        block -= partitions.focal.blocks;
        const int term = block < partitions.l1[0].blocks ? 0 : 1;
        sums[0] += run_l1_block<Real, kGradients>(flags, l1.terms[term], partitions.l1[term],
                                                  block - term * partitions.l1[0].blocks, scale);
      });
}

}  // namespace cuda

template <Backend kBackendTag>
void CountKernels<kBackendTag>::run(const KernelFlags& flags,
                                    const BoundFormula<CountObjects>& target, bool* nonzero) {
  using namespace cuda;
  with_pointwise_policy<CountObjects>(
      flags, target.args, [&]<class LoadPolicy>(LoadPolicy, std::false_type) {
        const Partition partition =
            partition_heatmap<LoadPolicy, false, CountObjects>(target.args, nonzero);
        launch_reduce(count_objects_kernel<LoadPolicy>, flags,
                      pointwise_grid<LoadPolicy, CountObjects>(partition.blocks), target, partition,
                      nonzero);
      });
}

template <Backend kBackendTag, class Focal>
void HeatmapLossKernels<kBackendTag, Focal>::run(const KernelFlags& flags,
                                                 const BoundFormula<Focal>& focal,
                                                 const L1Terms& l1, const bool* nonzero) {
  using namespace cuda;
  with_pointwise_policy<Focal>(
      flags, focal.args,
      [&]<class LoadPolicy, bool kGradients>(LoadPolicy, std::bool_constant<kGradients>) {
        constexpr int kL1Tile = packs_per_tile<Strided<typename LoadPolicy::Real>, MaskedL1>();
        HeatmapPartitions partitions{};
        partitions.focal = partition_heatmap<LoadPolicy, kGradients, Focal>(focal.args, nonzero);
        partitions.blocks = partitions.focal.blocks;
        for (int i = 0; i < l1.count; ++i) {
          partitions.l1[i] = partition_rows(l1.terms[i].args, kL1Tile, kL1BlocksPerSm<kGradients>);
          partitions.blocks += partitions.l1[i].blocks;
        }
        launch_reduce(heatmap_loss_kernel<LoadPolicy, kGradients, Focal>, flags,
                      pointwise_grid<LoadPolicy, Focal>(partitions.blocks), focal, l1, partitions,
                      nonzero);
      });
}

}  // namespace lossops
