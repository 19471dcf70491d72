// The numbers that shape the launches of the pointwise kernel. They were chosen on Hopper.
#pragma once

#include <cstdint>

namespace lossops::cuda {

struct PointwiseTuning {
  static constexpr int kThreads = 256;
  // Edges and more inputs take more registers, so fewer blocks fit. See Note [Spills].
  template <class LoadPolicy, class Formula>
  static constexpr int kMinBlocksPerSm = (LoadPolicy::kAligned and Formula::kInputs <= 2) ? 4 : 3;
  // A thread group has this many threads if its row has a tile for each.
  static constexpr int kMinGroup = 8;
  // Longer chunks spread the cost of locating them, once there are enough to fill the GPU.
  static constexpr int64_t kMaxTilesPerThread = 32;

  // The input is cut into about this many blocks for each SM. More blocks mean shorter chunks,
  // which keep the reads and writes close together in memory. That pays most for float32 gradients.
  // Half precision and saved derivatives move fewer bytes, so the start of a chunk counts for more.
  // Each number makes whole waves of blocks.
  static constexpr int kForwardBlocksPerSm = 12;
  static constexpr int kFloatBackwardBlocksPerSm = 96;
  static constexpr int kOtherBackwardBlocksPerSm = 48;
};

}  // namespace lossops::cuda
