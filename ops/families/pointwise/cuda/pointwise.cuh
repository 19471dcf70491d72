// The pointwise family on CUDA: a kernel for the loss, and one for its gradients, which can give
// the loss in the same pass.
#pragma once

#include "ops/cuda/launch.cuh"
#include "ops/families/pointwise/contract.h"
#include "ops/families/pointwise/cuda/saved_derivatives.cuh"
#include "ops/families/pointwise/cuda/tuning.h"

namespace lossops {
namespace cuda {

// Rows are cut into chunks, and each chunk goes to a thread group.
struct Partition {
  int group;
  int chunk;  // A chunk has this many columns.
  int64_t chunks_per_row;
  int64_t blocks;
};

// `tile` is the number of elements in a thread's tile.
inline Partition partition_rows(const KernelArgs& args, int tile, int blocks_per_multiprocessor) {
  const int64_t wanted = int64_t{multiprocessors()} * blocks_per_multiprocessor;
  const auto columns = tile * std::clamp<int64_t>(args.rows * args.cols /
                                                      (wanted * PointwiseTuning::kThreads * tile),
                                                  1, int64_t{PointwiseTuning::kMaxTilesPerThread});
  Partition partition{};
  partition.group =
      power_of_two_below(std::max(args.cols / columns,
                                  std::min<int64_t>(args.cols / tile, PointwiseTuning::kMinGroup)),
                         PointwiseTuning::kThreads);
  const int64_t chunks = std::max<int64_t>(1, args.cols / (partition.group * columns));
  partition.chunk = static_cast<int>(
      round_up<int64_t>(std::max<int64_t>(1, ceil_div(args.cols, chunks)), partition.group * tile));
  partition.chunks_per_row = ceil_div<int64_t>(args.cols, partition.chunk);
  partition.blocks = ceil_div<int64_t>(args.rows * partition.chunks_per_row,
                                       PointwiseTuning::kThreads / partition.group);
  return partition;
}

template <class LoadPolicy, bool kGradients, class Formula>
struct PointwiseLoop {
  using Real = typename LoadPolicy::Real;
  using Pointers = RowPointers<Formula::kInputs, Formula::kGrads>;
  using Derivatives = Array<Real, Formula::kGrads>;

  const KernelFlags& flags;
  const Formula& formula;
  const KernelArgs& args;
  Pointers row;
  Real scale;
  Real loss = 0;
  Real weight = 0;

  template <class Indexing>
  LOSSOPS_INLINE void visit(const Indexing& tile_index) {
    if constexpr (kGradients) {
      if (LoadPolicy::kVectorized || flags.gradients) {
        return backward(tile_index);
      }
    }
    if constexpr (!kGradients || !LoadPolicy::kVectorized) {
      forward(tile_index);
    }
  }

 private:
  // Returns whether the tile's losses and derivatives are all 0, so that its inputs need no
  // reading.
  template <class Indexing>
  LOSSOPS_INLINE bool is_masked(const Indexing& tile_index) const {
    if constexpr (Formula::kMaskInput >= 0) {
      Tile<LoadPolicy, typename LoadPolicy::Other, Indexing> mask;
      mask.template load<Reuse::later>(args.inputs[Formula::kMaskInput],
                                       row.inputs[Formula::kMaskInput], tile_index);
      bool masked = args.losses.data == nullptr;
      for_packs(tile_index, [&](int pack) {
        each_in_pack(tile_index, [&](int i) { masked &= mask.get(pack, i) != 1; });
      });
      return masked;
    }
    return false;
  }

  // Adds a pack's losses to the sums, and hands each to `visit`.
  template <class Indexing, class Visit>
  LOSSOPS_INLINE void sum_pack(Inputs<LoadPolicy, Formula, Indexing>& inputs,
                               const Indexing& tile_index, int pack, Visit visit) {
    Real sum = 0;
    each_in_pack(tile_index, [&](int i) {
      const auto x = inputs.get(pack, i);
      const Real term = value_at(formula, x);
      sum = i == 0 ? term : sum + term;
      // In one pass the divisor is known by now.
      if constexpr (Formula::kCountedInput >= 0 && !(kGradients && LoadPolicy::kVectorized)) {
        weight += weight_at(formula, x);
      }
      visit(i, x, term);
    });
    loss += sum;
  }

  template <class Indexing>
  LOSSOPS_INLINE void forward(const Indexing& tile_index) {
    if (is_masked(tile_index)) {
      return;
    }
    Inputs<LoadPolicy, Formula, Indexing> inputs;
    inputs.load(args, row.inputs, tile_index);
    for_valid_packs(tile_index, [&](int pack) {
      Array<Real, Indexing::kWidth> losses;
      sum_pack(inputs, tile_index, pack,
               [&](int i, const auto& /*x*/, Real term) { losses[i] = term; });
      store_pack<LoadPolicy, float>(args.losses, row.losses, tile_index, pack,
                                    [&](int i) { return losses[i]; });
      if constexpr (Formula::kUnitDerivatives) {
        if (args.stats.data != nullptr) {
          SavedDerivatives<LoadPolicy, Indexing>::store(
              args.stats, row.stats, tile_index, pack, [&](int i) {
                return encode_derivative(derivatives_at(formula, inputs.get(pack, i))[0]);
              });
        }
      }
    });
  }

  template <class Indexing>
  LOSSOPS_INLINE void backward(const Indexing& tile_index) {
    if constexpr (Formula::kUnitDerivatives) {
      SavedDerivatives<LoadPolicy, Indexing> stats;
      if (args.stats.data != nullptr && stats.load(args.stats, row.stats, tile_index)) {
        return for_valid_packs(tile_index, [&](int pack) {
          scale_and_store(tile_index, pack, [&](int i) {
            return decode_derivatives<Formula::kGrads>(static_cast<Real>(stats.get(pack, i)));
          });
        });
      }
    }
    if (is_masked(tile_index)) {
      return store_zeros<LoadPolicy>(args, row.grads, tile_index);
    }
    Inputs<LoadPolicy, Formula, Indexing> inputs;
    inputs.template load<Reuse::never>(args, row.inputs, tile_index);
    for_valid_packs(tile_index, [&](int pack) {
      // The losses share most of their arithmetic with the derivatives, so backward sums them too.
      Array<Derivatives, Indexing::kWidth> derivatives;
      sum_pack(inputs, tile_index, pack, [&](int i, const auto& x, Real /*term*/) {
        derivatives[i] = derivatives_at(formula, x);
      });
      scale_and_store(tile_index, pack, [&](int i) { return derivatives[i]; });
    });
  }

  template <class Indexing, class DerivativesOf>
  LOSSOPS_INLINE void scale_and_store(const Indexing& tile_index, int pack,
                                      DerivativesOf derivatives_of) const {
    const auto store_scaled = [&](auto scaled) {
      store_gradients<LoadPolicy>(args, row.grads, tile_index, pack, [&](int i) {
        Derivatives derivatives = derivatives_of(i);
        LOSSOPS_UNROLL
        for (int grad = 0; grad < Formula::kGrads; ++grad) {
          derivatives[grad] = scaled(derivatives[grad], i);
        }
        return derivatives;
      });
    };
    if constexpr (kIsZeroTarget<Formula>) {  // The loss is reduced, and the scale finite.
      store_scaled([&](Real derivative, int /*i*/) { return derivative * scale; });
    } else if (args.grad_output.data == nullptr) {
      store_scaled([&](Real derivative, int /*i*/) { return mul_no_nan(derivative, scale); });
    } else {
      using One = TileIndex<Indexing::kWidth, 1>;
      Tile<LoadPolicy, float, One> grad_output;
      grad_output.template load<Reuse::never>(args.grad_output, row.grad_output,
                                              One{static_cast<int>(tile_index.column(pack)), 0, 0});
      store_scaled(
          [&](Real derivative, int i) { return mul_no_nan(derivative, grad_output.get(0, i)); });
    }
  }
};

template <class LoadPolicy, bool kGradients, class Formula>
LOSSOPS_INLINE void run_block(const KernelFlags& flags, const BoundFormula<Formula>& bound,
                              const Partition& partition, int64_t block,
                              typename LoadPolicy::Real scale, Sums& sums) {
  const KernelArgs& args = bound.args;
  const ThreadGroup group(partition.group);
  const int64_t item = block * group.per_block() + group.index();
  const int64_t row_index = args.rows == 1 ? 0 : item / partition.chunks_per_row;
  const int64_t first = (item - row_index * partition.chunks_per_row) * partition.chunk;
  if (row_index >= args.rows || first >= args.cols) {
    return;
  }
  // Returns the sum of this thread's losses.
  const auto run_chunk = [&]<class Current>(const Current& formula) {
    PointwiseLoop<LoadPolicy, kGradients, Current> loop{
        flags, formula, args, {args, row_index}, scale};
    auto& row = loop.row;
    row.skip_columns(args, first);
    const Alignment alignment = kGradients ? Alignment().then(args.grads, row.grads)
                                           : Alignment()
                                                 .then(args.inputs[0], row.inputs[0])
                                                 .then(args.losses, row.losses)
                                                 .then(args.stats, row.stats);
    group.for_each_tile<LoadPolicy::kWidth, packs_per_tile<LoadPolicy, Current>()>(
        alignment, static_cast<int>(min<int64_t>(partition.chunk, args.cols - first)),
        [&](const auto& tile_index) { loop.visit(tile_index); });
    sums[0] += loop.loss;
    sums[1] += loop.weight;
    return loop.loss;
  };
  char* nonzero = bound.zero_chunks.nonzero;
  if constexpr (kGradients && LoadPolicy::kVectorized && Formula::kCountedInput >= 0) {
    if (nonzero != nullptr) {
      // Without this prefetch, the loads of the predictions would wait for that of the chunk's
      // mark.
      const int column = threadIdx.x * (kLineBytes / sizeof(typename LoadPolicy::Prediction));
      if (column < ZeroChunks::kChunk && first + column < args.cols) {
        prefetch(args.inputs[0].data + (first + column) * args.inputs[0].col_stride);
      }
      if (nonzero[item] == 0 && isfinite(scale)) {
        run_chunk(ZeroTarget<Formula>{{}, bound.formula});
        return;
      }
    }
  }
  const auto sum = run_chunk(bound.formula);
  if (std::is_same_v<Formula, CountOnes> && nonzero != nullptr && sum != 0) {
    nonzero[item] = 1;
  }
}

// Extra terms are small, and have masks of any type. This is not inlined, so that all kernels share
// it.
template <class Real, bool kGradients, class Extra>
__device__ __noinline__ double run_extra(const KernelFlags& flags, const BoundFormula<Extra>& bound,
                                         const Partition& partition, int64_t block, Real scale) {
  Sums sums{};
  run_block<Strided<Real>, kGradients>(flags, bound, partition, block, scale, sums);
  return sums[0];
}

template <class Extra>
struct Partitions {
  Partition main;
  Array<Partition, ExtraTerms<Extra>::kCount> extras;
  int64_t blocks;
};

template <class LoadPolicy, bool kGradients, class Formula, class Extra>
__global__ void __launch_bounds__(PointwiseTuning::kThreads,
                                  PointwiseTuning::kMinBlocksPerSm<kGradients>)
    pointwise_kernel(const __grid_constant__ GridReduction reduction,
                     const __grid_constant__ BoundFormula<Formula> main,
                     const __grid_constant__ ExtraTerms<Extra> extras,
                     const __grid_constant__ Partitions<Extra> partitions) {
  using Real = typename LoadPolicy::Real;
  const KernelFlags& flags = reduction.flags;
  if (kGradients && is_done<Memory>(flags)) {
    return;
  }
  const Real scale = kGradients && flags.gradients ? gradient_scale<Memory, Real>(flags) : 0;
  Sums sums{};
  for (int64_t iteration = blockIdx.x; iteration < partitions.blocks; iteration += gridDim.x) {
    // Gradients start at the end, which the pass before may have left in L2.
    int64_t block = kGradients ? partitions.blocks - 1 - iteration : iteration;
    if (block < partitions.main.blocks) {
      run_block<LoadPolicy, kGradients>(flags, main, partitions.main, block, scale, sums);
    } else if constexpr (ExtraTerms<Extra>::kCount > 0) {
      block -= partitions.main.blocks;
      const int extra = block < partitions.extras[0].blocks ? 0 : 1;
      sums[0] += run_extra<Real, kGradients>(flags, extras.parts[extra], partitions.extras[extra],
                                             block - extra * partitions.extras[0].blocks, scale);
    }
  }
  grid_reduce(reduction, sums);
}

template <class LoadPolicy, bool kGradients, class Formula, class Extra>
void launch_pointwise(const KernelFlags& flags, const BoundFormula<Formula>& main,
                      const ExtraTerms<Extra>& extras) {
  using Tuning = PointwiseTuning;
  const bool streams_floats = LoadPolicy::kWidth == 4 && main.args.stats.data == nullptr;
  const int main_blocks = !kGradients      ? Tuning::kForwardBlocksPerSm
                          : streams_floats ? Tuning::kFloatBackwardBlocksPerSm
                                           : Tuning::kOtherBackwardBlocksPerSm;
  Partitions<Extra> partitions{};
  partitions.main = partition_rows(
      main.args, LoadPolicy::kWidth * packs_per_tile<LoadPolicy, Formula>(), main_blocks);
  if (main.zero_chunks.nonzero != nullptr) {
    const auto chunks = ceil_div<int64_t>(main.args.cols, ZeroChunks::kChunk);
    partitions.main = {Tuning::kThreads, ZeroChunks::kChunk, chunks, chunks};
  }
  partitions.blocks = partitions.main.blocks;
  if constexpr (ExtraTerms<Extra>::kCount > 0) {
    for (int i = 0; i < ExtraTerms<Extra>::kCount; ++i) {
      partitions.extras[i] = partition_rows(
          extras.parts[i].args, packs_per_tile<Strided<typename LoadPolicy::Real>, Extra>(),
          Tuning::kExtraBlocksPerSm<kGradients>);
      partitions.blocks += partitions.extras[i].blocks;
    }
  }
  Grid grid{partitions.blocks, Tuning::kThreads};
  grid.resident_per_multiprocessor = Tuning::kMinBlocksPerSm<true>;
  launch_reduce(pointwise_kernel<LoadPolicy, kGradients, Formula, Extra>, flags, grid, main, extras,
                partitions);
}

}  // namespace cuda

template <Backend kBackendTag, class Formula, class Extra>
void PointwiseKernels<kBackendTag, Formula, Extra>::run(const KernelFlags& flags,
                                                        const BoundFormula<Formula>& main,
                                                        const ExtraTerms<Extra>& extras) {
  using namespace cuda;
  constexpr bool kHasGradients = Formula::kGrads > 0;
  const KernelArgs& args = main.args;
  const bool launched =
      with_vectorized<Formula>(flags, args, [&]<class LoadPolicy>(LoadPolicy /*policy*/) {
        const Operand* outputs[] = {args.grads, args.grads + 1, args.grads + 2, &args.losses,
                                    &args.stats};
        const bool writes_gradients = std::ranges::any_of(args.grads, &Operand::data);
        if (!std::ranges::all_of(args.inputs, is_contiguous_or_constant) ||
            !is_contiguous_or_constant(args.grad_output) ||
            !can_write_packs(outputs, LoadPolicy::kWidth) || flags.gradients != writes_gradients) {
          return false;
        }
        flags.gradients
            ? launch_pointwise<LoadPolicy, (kHasGradients and LoadPolicy::kVarying < 0)>(
                  flags, main, extras)
            : launch_pointwise<LoadPolicy, false>(flags, main, extras);
        return true;
      });
  if (!launched) {
    flags.in_double ? launch_pointwise<Strided<double>, kHasGradients>(flags, main, extras)
                    : launch_pointwise<Strided<float>, kHasGradients>(flags, main, extras);
  }
}

}  // namespace lossops
