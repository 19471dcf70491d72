// The pointwise family on CUDA: a kernel for the loss, and one for its gradients, which can give
// the loss in the same pass.
#pragma once

#include "ops/families/pointwise/contract.h"
#include "ops/families/pointwise/cuda/partition.cuh"
#include "ops/families/pointwise/cuda/saved_derivatives.cuh"

namespace lossops {
namespace cuda {

// A thread's work on the tiles of one chunk. With `kFiniteScale` the caller vouches that the loss
// is reduced and `scale` finite, which saves an instruction for each gradient.
template <class LoadPolicy, bool kGradients, class Formula, bool kFiniteScale = false>
struct PointwiseLoop {
  using Real = typename LoadPolicy::Real;
  using Pointers = RowPointers<Formula::kInputs, Formula::kGrads, LoadPolicy::kAligned>;
  using Derivatives = Array<Real, Formula::kGrads>;

  const KernelFlags& flags;
  const Formula& formula;
  const KernelArgs& args;
  Pointers row;
  Real scale;
  Real loss = 0;
  Real weight = 0;

  // Calls `visit` with each of this thread's tiles.
  template <class Visit>
  LOSSOPS_INLINE void for_each_tile(const RowChunk& chunk, Visit visit) {
    row.skip_columns(args, chunk.first);
    constexpr int kPacks = packs_per_tile<LoadPolicy, Formula>();
    const auto count = static_cast<int>(min<int64_t>(chunk.size, args.cols - chunk.first));
    if constexpr (LoadPolicy::kAligned) {
      chunk.group.for_each_aligned_tile<LoadPolicy::kWidth, kPacks>(count, visit);
    } else {
      const Alignment alignment = kGradients ? Alignment().then(args.grads, row.grads)
                                             : Alignment()
                                                   .then(args.inputs[0], row.inputs[0])
                                                   .then(args.losses, row.losses)
                                                   .then(args.stats, row.stats);
      chunk.group.for_each_tile<LoadPolicy::kWidth, kPacks>(alignment, count, visit);
    }
  }

  LOSSOPS_INLINE void run(const RowChunk& chunk, Sums& sums) {
    for_each_tile(chunk, [&](const auto& tile_index) { run_tile(tile_index); });
    sums[0] += loss;
    sums[1] += weight;
  }

  template <class Indexing>
  LOSSOPS_INLINE void run_tile(const Indexing& tile_index) {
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
      if constexpr (Formula::kHasWeight && !(kGradients && LoadPolicy::kVectorized)) {
        weight += weight_at(formula, x);
      }
      visit(i, x, term);
    });
    loss += sum;
  }

  template <class Indexing>
  LOSSOPS_INLINE void forward(const Indexing& tile_index) {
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
    Inputs<LoadPolicy, Formula, Indexing> inputs;
    inputs.load(args, row.inputs, tile_index);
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
    if constexpr (kFiniteScale) {
      store_scaled([&](Real derivative, int /*i*/) { return derivative * scale; });
    } else if (args.grad_output.data == nullptr) {
      store_scaled([&](Real derivative, int /*i*/) { return mul_no_nan(derivative, scale); });
    } else {
      using One = TileIndex<Indexing::kWidth, 1>;
      Tile<LoadPolicy, float, One> grad_output;
      grad_output.template load<Eviction::normal>(
          args.grad_output, row.grad_output, One{static_cast<int>(tile_index.column(pack)), 0, 0});
      store_scaled(
          [&](Real derivative, int i) { return mul_no_nan(derivative, grad_output.get(0, i)); });
    }
  }
};

// Every thread of a kernel calls this. It calls `run_block(block, scale, sums)` for each block of a
// partition that falls to the thread's own, and then reduces the sums over the grid.
template <class Real, bool kGradients, class RunBlock>
LOSSOPS_INLINE void for_each_block(const GridReduction& reduction, int64_t blocks,
                                   RunBlock run_block) {
  const KernelFlags& flags = reduction.flags;
  if (kGradients && is_done<Memory>(flags)) {
    return;
  }
  const Real scale = kGradients && flags.gradients ? gradient_scale<Memory, Real>(flags) : 0;
  Sums sums{};
  for (int64_t iteration = blockIdx.x; iteration < blocks; iteration += gridDim.x) {
    // Gradients start at the end, which the pass before may have left in L2.
    run_block(kGradients ? blocks - 1 - iteration : iteration, scale, sums);
  }
  grid_reduce(reduction, sums);
}

template <class LoadPolicy, bool kGradients, class Formula>
__global__ void __launch_bounds__(PointwiseTuning::kThreads,
                                  (PointwiseTuning::kMinBlocksPerSm<LoadPolicy, Formula>))
    pointwise_kernel(const __grid_constant__ GridReduction reduction,
                     const __grid_constant__ BoundFormula<Formula> bound,
                     const __grid_constant__ Partition partition) {
  using Real = typename LoadPolicy::Real;
  const auto& args = bound.args;
  for_each_block<Real, kGradients>(
      reduction, partition.blocks, [&](int64_t block, Real scale, Sums& sums) {
        if (const RowChunk chunk(args, partition, block); chunk.exists(args)) {
          PointwiseLoop<LoadPolicy, kGradients, Formula>{
              reduction.flags, bound.formula, args, {args, chunk.row}, scale}
              .run(chunk, sums);
        }
      });
}

// Calls `launch` with the load policy that suits the arguments, and with whether the kernel needs
// the code for gradients. The strided kernel is built once, for forward and backward.
template <class Formula, class Launch>
void with_pointwise_policy(const KernelFlags& flags, const KernelArgs& args, Launch launch) {
  constexpr bool kHasGradients = Formula::kGrads > 0;
  const bool launched =
      with_vectorized<Formula>(flags, args, [&]<class LoadPolicy>(LoadPolicy policy) {
        const Operand* outputs[] = {args.grads, args.grads + 1, args.grads + 2, &args.losses,
                                    &args.stats};
        const bool writes_gradients = std::ranges::any_of(args.grads, &Operand::data);
        if (!std::ranges::all_of(args.inputs, is_contiguous_or_constant) ||
            !is_contiguous_or_constant(args.grad_output) ||
            !can_write_packs(outputs, LoadPolicy::kWidth) || flags.gradients != writes_gradients) {
          return false;
        }
        const auto launch_with = [&](auto chosen) {
          flags.gradients
              ? launch(chosen, std::bool_constant<(kHasGradients and LoadPolicy::kVarying < 0)>())
              : launch(chosen, std::false_type());
        };
        if constexpr (kHasAlignedVersion<LoadPolicy, Formula>) {
          if (has_aligned_packs<LoadPolicy::kWidth>(args, outputs)) {
            launch_with(Aligned<LoadPolicy>());
            return true;
          }
        }
        launch_with(policy);
        return true;
      });
  if (!launched) {
    flags.in_double ? launch(Strided<double>(), std::bool_constant<kHasGradients>())
                    : launch(Strided<float>(), std::bool_constant<kHasGradients>());
  }
}

}  // namespace cuda

template <Backend kBackendTag, class Formula>
void PointwiseKernels<kBackendTag, Formula>::run(const KernelFlags& flags,
                                                 const BoundFormula<Formula>& bound) {
  using namespace cuda;
  static_assert(!Formula::kHasWeight, "one pass would need the sum of the weights first");
  with_pointwise_policy<Formula>(
      flags, bound.args,
      [&]<class LoadPolicy, bool kGradients>(LoadPolicy, std::bool_constant<kGradients>) {
        const Partition partition = partition_rows<LoadPolicy, kGradients, Formula>(bound.args);
        launch_reduce(pointwise_kernel<LoadPolicy, kGradients, Formula>, flags,
                      pointwise_grid<LoadPolicy, Formula>(partition.blocks), bound, partition);
      });
}

}  // namespace lossops
