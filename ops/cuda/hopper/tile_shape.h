// The tile of a product that one block computes. See product.cuh.
#pragma once

namespace lossops::cuda::hopper {

inline constexpr int kTileRows = 128;
inline constexpr int kTileColumns = 192;

}  // namespace lossops::cuda::hopper
