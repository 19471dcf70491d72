// The kernels for rows that have no labels, and consist of whole, aligned packs. They are the
// streamed kernel's usual case with little to set up, so more threads fit an SM and load sooner.
#pragma once

#include "ops/families/rows/cuda/streamed_launch.cuh"

namespace lossops::cuda {

template <class Program>
using AlignedRow = RowPointers<Program::kInputs, Program::kGrads, /*kOneDim=*/true>;

// A thread group takes a row. Groups past the end repeat one, as their whole warp must shuffle.
template <class LoadPolicy, class Program>
__global__ void __launch_bounds__(AlignedTuning::kThreads, AlignedTuning::kMinForwardBlocksPerSm)
    aligned_losses_kernel(const __grid_constant__ GridReduction reduction,
                          const __grid_constant__ KernelArgs args,
                          const __grid_constant__ Program program, int group_size) {
  const ThreadGroup group(group_size);
  Sums sums{};
  for (uint32_t first = blockIdx.x * group.per_block(); first < args.rows;
       first += gridDim.x * group.per_block()) {
    const bool in_range = first + group.index() < args.rows;
    const AlignedRow<Program> row(args, in_range ? first + group.index() : first);
    auto state = State<float, Program>::template empty<float>();
    group.for_each_aligned_tile<LoadPolicy::kWidth, packs_per_tile<LoadPolicy, Program>()>(
        static_cast<int>(args.cols), [&]<class Indexing>(const Indexing& tile_index) {
          Inputs<LoadPolicy, Program, Indexing> x;
          x.load(args, row.inputs, tile_index);
          reduce_tile(program, state, x, tile_index);
        });
    merge_lanes(program, state, group);
    if (in_range && group.lane() == 0) {
      const auto target = row_target<float, Program>(args, row.target, kNoLabel,
                                                     [](int64_t /*column*/) { return 0.0F; });
      Array<float, 2> of_row{};
      record_row(args, row, 0, kNoLabel, program.finish(state, target), target, of_row);
      sums = {sums[0] + of_row[0], sums[1] + of_row[1]};
    }
  }
  grid_reduce(reduction, sums);
}

// `index` counts the packs of all rows.
template <class LoadPolicy, class Program>
LOSSOPS_INLINE void write_pack_gradients(const KernelFlags& flags, const KernelArgs& args,
                                         const Program& program, uint32_t index) {
  using Indexing = TileIndex<LoadPolicy::kWidth, 1>;
  const uint32_t packs_in_row = static_cast<uint32_t>(args.cols) / Indexing::kWidth;
  const AlignedRow<Program> row(args, index / packs_in_row);
  const Indexing tile_index{static_cast<int>(index % packs_in_row * Indexing::kWidth), 0, 0};
  const auto stats = read<Array<float, Program::kStats>>(row.stats);
  Inputs<LoadPolicy, Program, Indexing> x;
  // With soft targets no row is skipped, so its inputs need not wait for its stats.
  constexpr bool kHasSoftTargets = Program::kLabelled;
  if (kHasSoftTargets) {
    x.load(args, row.inputs, tile_index);
  }
  const auto coefs = program.prepare(
      stats, row_scale(args, row.grad_output, gradient_scale<Memory, float>(flags)));
  if (!coefs.active) {
    return store_zeros<LoadPolicy>(args, row.grads, tile_index);
  }
  if (!kHasSoftTargets) {
    x.load(args, row.inputs, tile_index);
  }
  store_tile_gradients(args, program, coefs, row.grads, x, tile_index);
}

// Gradients from saved stats need no thread group, so a thread takes one pack of any row.
template <class LoadPolicy, class Program>
__global__ void __launch_bounds__(AlignedTuning::kThreads, AlignedTuning::kMinBackwardBlocksPerSm)
    aligned_gradients_kernel(const __grid_constant__ GridReduction reduction,
                             const __grid_constant__ KernelArgs args,
                             const __grid_constant__ Program program, int packs) {
  if (is_done<Memory>(reduction.flags)) {
    return;
  }
  // This starts at the end, which forward may have left in L2.
  LOSSOPS_NO_UNROLL
  for (int block = (packs - 1) / AlignedTuning::kThreads - blockIdx.x; block >= 0;
       block -= gridDim.x) {
    if (const int index = block * AlignedTuning::kThreads + threadIdx.x; index < packs) {
      write_pack_gradients<LoadPolicy>(reduction.flags, args, program, index);
    }
  }
}

template <class LoadPolicy, class Program>
bool launch_aligned_losses(const KernelFlags& flags, const KernelArgs& args,
                           const Program& program) {
  using Tuning = AlignedTuning;
  const StreamedLaunch<LoadPolicy, Program> streamed(flags, args, program);
  const int group = streamed.reducing_group();
  if (group < Tuning::kMinForwardGroup || group > kWarp ||
      streamed.reducing_chunk(group) < args.cols) {
    return false;
  }
  launch_reduce(aligned_losses_kernel<Aligned<LoadPolicy>, Program>, flags,
                {.blocks = ceil_div<int64_t>(args.rows, Tuning::kThreads / group),
                 .threads = Tuning::kThreads,
                 .resident_per_multiprocessor = Tuning::kMinForwardBlocksPerSm},
                args, program, group);
  return true;
}

template <class LoadPolicy, class Program>
bool launch_aligned_gradients(const KernelFlags& flags, const KernelArgs& args,
                              const Program& program) {
  const int64_t packs = args.rows * args.cols / LoadPolicy::kWidth;
  if (flags.loss || args.stats.data == nullptr || std::max(packs, args.cols) > INT32_MAX) {
    return false;
  }
  launch_reduce(aligned_gradients_kernel<Aligned<LoadPolicy>, Program>, flags,
                {ceil_div<int64_t>(packs, AlignedTuning::kThreads), AlignedTuning::kThreads}, args,
                program, static_cast<int>(packs));
  return true;
}

// This and the two above return false if the arguments do not suit their kernels.
template <class LoadPolicy, class Program>
bool launch_aligned(const KernelFlags& flags, const KernelArgs& args, const Program& program) {
  static_assert(!Program::kMasked && !Program::kScalesLosses && Program::kEarlierStats == 0,
                "only the streamed kernel has these");
  if ((Program::kLabelled && args.target.data != nullptr) ||
      !has_aligned_packs<LoadPolicy::kWidth>(args, grads_of(args))) {
    return false;
  }
  if (flags.gradients) {
    return launch_aligned_gradients<LoadPolicy>(flags, args, program);
  }
  // A float32 forward waits only for memory, which the streamed kernel reads a little faster.
  if constexpr (sizeof(typename LoadPolicy::Prediction) < sizeof(float)) {
    return launch_aligned_losses<LoadPolicy>(flags, args, program);
  } else {
    return false;
  }
}

}  // namespace lossops::cuda
