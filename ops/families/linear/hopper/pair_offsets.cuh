// The offsets of a tile's rows and columns, for both passes of the symmetric loss.
//
// Note [One exponential for both]
// A logit is needed as 2^(logit - offset) against its row's offset and against its column's, and a
// second exponential makes an epilogue outlast the product. But the column's power is the row's,
// times a ratio for the row and one for the column. That is used wherever the tile's offsets are
// near each other, so that only terms far too small to matter can underflow.
#pragma once

#include "ops/families/linear/hopper/epilogue.cuh"

namespace lossops::linear::hopper {

// A column's ratio is also multiplied by `column_factor(key)`. A column with no softmax has an
// offset of +inf.
template <class Tile, class RowOffset, class ColumnOffset, class ColumnFactor>
LOSSOPS_INLINE void fetch_pair_offsets(const Tile& tile, RowOffset row_offset,
                                       ColumnOffset column_offset, ColumnFactor column_factor) {
  constexpr float kNear = 32;
  SharedValues& shared = tile.shared;
  const float origin = row_offset(min(tile.row & -kTileRows, tile.rows - 1));
  bool is_near = true;
  const auto ratio = [&](float gap) {
    is_near = is_near && (abs(gap) <= kNear || gap == -infinity<float>());
    return exp2_approx(gap);
  };
  tile.fetch(shared.row_offsets, row_offset);
  tile.fetch(shared.column_offsets, column_offset);
  tile.fetch(shared.row_ratios, [&](int row) { return ratio(row_offset(row) - origin); });
  tile.fetch(shared.column_ratios,
             [&](int key) { return ratio(origin - column_offset(key)) * column_factor(key); });
  const bool are_near = __all_sync(cuda::kEveryLane, is_near);
  if (threadIdx.x % cuda::kWarp == 0) {
    reinterpret_cast<bool*>(&shared.are_far)[threadIdx.x % kEpilogueThreads / cuda::kWarp] =
        !are_near;
  }
}

template <class Tile>
LOSSOPS_INLINE bool has_near_offsets(const Tile& tile) {
  return tile.shared.are_far == 0;
}

}  // namespace lossops::linear::hopper
