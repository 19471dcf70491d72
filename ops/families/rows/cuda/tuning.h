// The numbers that shape the launches of the row kernels. They were chosen on Hopper.
#pragma once

#include <cstdint>

namespace lossops::cuda {

// A block that also writes gradients does far more than its sum, so an SM may run this many of them
// in a launch that reduces. See Grid::max_summing_per_multiprocessor.
inline constexpr int kMaxSummingWithGradients = 128;

// A block can stage this many bytes in shared memory on every card, without asking for more.
inline constexpr int kMaxStagedBytes = 46 << 10;

struct NarrowTuning {
  static constexpr int kMaxWarps = 4;
  static constexpr int kMinBlocksPerSm = 8;
  static constexpr int kMaxSummingPerSm = 24;
  // Wider rows would leave too few warps on an SM.
  static constexpr int kMaxRowBytes = 520;
  // A warp's chunk of this size lets the most warps share an SM.
  static constexpr int kChunkBytes = 6144;
};

struct PlanarTuning {
  static constexpr int kThreads = 128;
  static constexpr int kMaxSummingPerSm = 32;
  // The states of more rows would not fit in a thread's registers.
  static constexpr int kRowsPerThread = 4;
  // With fewer threads than this, wide rows need cutting up, which the streamed kernel does.
  static constexpr int kMinThreadsPerSm = 256;
  // More inputs take more registers, so fewer blocks fit. See Note [Spills].
  template <int kInputs>
  static constexpr int kMinTiledBlocksPerSm = kInputs > 1 ? 4 : 6;
  static constexpr int kMinStagedBlocksPerSm = 8;
};

struct ResidentTuning {
  // More inputs take more registers, so fewer threads fit.
  template <int kInputs>
  static constexpr int kThreadsPerSm = kInputs == 1 ? 1024 : 768;
  // A block holds this many thread groups if each is one warp.
  static constexpr int kWarpsPerBlock = 4;
  // A smaller input stays in L2, and the streamed kernel costs the host less to launch.
  static constexpr int64_t kMinElementsPerSm = 8000;
  // A shorter row does as well in L1.
  static constexpr int kMinRowBytes = 4000;
  // A block leaves this much shared memory to its reductions and to the system.
  static constexpr int kReservedBytes = 3 << 10;
  // Nothing overlaps a block's first read and last write. Small blocks hide them behind each other,
  // so they run in several waves.
  static constexpr int kSmallBlockThreads = 256;
  static constexpr int kSmallBlockWaves = 4;
};

struct AlignedTuning {
  static constexpr int kThreads = 128;
  static constexpr int kMinForwardBlocksPerSm = 8;  // See Note [Spills].
  // The streamed kernel is faster on rows that are so short that fewer threads share each.
  static constexpr int kMinForwardGroup = 8;
  // In backward a thread has only one pack of each input in flight, so an SM needs more threads.
  static constexpr int kMinBackwardBlocksPerSm = 12;
};

struct StreamedTuning {
  static constexpr int kThreads = 256;
  // With one input, the gradients fit in few enough registers for the largest block.
  static constexpr int kMaxThreads = 1024;
  // Gradients, several inputs and more than three sums take more registers, so fewer blocks fit.
  // See Note [Spills].
  static constexpr int kMinBlocksPerSm = 4;
  static constexpr int kMinLargeStateBlocksPerSm = 3;
  // A program for wide rows keeps a tile's values in registers as floats, which more would spill.
  static constexpr int kMaxWideTileValues = 32;
  // An SM is busy with this many threads.
  static constexpr int kBusyThreadsPerSm = 1024;

  // A thread group has at least `min_threads`, as fewer would make its accesses too short. Beyond
  // that, each of its threads gets about `tiles` tiles.
  struct Group {
    int tiles;
    int min_threads;
  };
  // Merging a group's sums costs as much as a tile, and merging its maxima as much again.
  template <bool kHasMaxima>
  static constexpr Group kWithinWarp{kHasMaxima ? 4 : 2, 4};
  // A merge across warps costs more, so it takes more tiles to pay for it.
  static constexpr Group kAcrossWarps{16, 4};
  // A large group keeps few rows in flight, so the second read of a row finds it in the cache.
  template <bool kHasMaxima, bool kHasFloatPacks>
  static constexpr Group kOnePass{kHasMaxima ? 4 : (kHasFloatPacks ? 1 : 2), 8};
  // Gradients from saved stats need no merge, so their chunks can be short.
  static constexpr Group kFromStats{1, 16};

  // Cutting rows into chunks takes two launches, which a smaller input does not repay.
  static constexpr int64_t kMinElementsToChunk = 1 << 20;
  static constexpr int64_t kMinChunkColumnsPerThread = 128;
  // The chunks' states must stay within the 2 MB of scratch that a step may take.
  static constexpr int64_t kMaxStateBytes = 3 << 19;
};

}  // namespace lossops::cuda
