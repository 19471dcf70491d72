// How the blocks of a pointwise kernel share its elements.
#pragma once

#include "ops/cuda/launch.cuh"
#include "ops/families/pointwise/cuda/tuning.h"

namespace lossops::cuda {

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
Partition partition_rows(const KernelArgs& args) {
  const bool streams_floats = LoadPolicy::kWidth == 4 && args.stats.data == nullptr;
  return partition_rows(args, LoadPolicy::kWidth * packs_per_tile<LoadPolicy, Formula>(),
                        !kGradients      ? PointwiseTuning::kForwardBlocksPerSm
                        : streams_floats ? PointwiseTuning::kFloatBackwardBlocksPerSm
                                         : PointwiseTuning::kOtherBackwardBlocksPerSm);
}

template <class LoadPolicy, class Formula>
Grid pointwise_grid(int64_t blocks) {
  return {.blocks = blocks,
          .threads = PointwiseTuning::kThreads,
          .resident_per_multiprocessor = PointwiseTuning::kMinBlocksPerSm<LoadPolicy, Formula>};
}

// The chunk that a thread's group takes in one block of a partition.
struct RowChunk {
  ThreadGroup group;
  int64_t row;
  int64_t first;  // The chunk starts at this column.
  int size;       // The row may end before this many columns.

  LOSSOPS_INLINE RowChunk(const KernelArgs& args, const Partition& partition, int64_t block)
      : group(partition.group), size(partition.chunk) {
    const int64_t item = block * group.per_block() + group.index();
    row = args.rows == 1 ? 0 : item / partition.chunks_per_row;
    first = (item - row * partition.chunks_per_row) * size;
  }

  LOSSOPS_INLINE bool exists(const KernelArgs& args) const {
    return row < args.rows && first < args.cols;
  }
};

}  // namespace lossops::cuda
