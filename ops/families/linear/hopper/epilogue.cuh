// What the epilogues of the linear family share.
#pragma once

#include "ops/cuda/hopper/thread_tile.cuh"
#include "ops/families/linear/hopper/products.h"

namespace lossops::linear::hopper {

struct SharedValues {
  ByColumn<float> column_offsets;  // A head has its bias here.
  ByColumn<float> column_factors;
  ByColumn<int64_t> column_ids;
  ByRow<float> row_offsets;
  ByRow<float> row_factors;
  ByRow<int64_t> row_ids;
  ByRow<int> labels;
  // See Note [One exponential for both]. Each warp has a byte of `are_far`.
  ByColumn<float> column_ratios;
  ByRow<float> row_ratios;
  uint32_t are_far;
  Array<float, kPartsPerTile> least_column_offsets;  // Each warp has one here too.
};

// The chunk starts at `first_row` of the batch.
template <class Tile>
LOSSOPS_INLINE void fetch_ids(const Tile& tile, const int64_t* ids, int64_t first_row) {
  tile.fetch(tile.shared.row_ids, [&](int own) { return ids[first_row + own]; });
  tile.fetch(tile.shared.column_ids, [&](int key) { return ids[key]; });
}

// Puts `masked` where the query and the key have one id.
template <class Tile>
LOSSOPS_INLINE void mask_duplicates(const Tile& tile, int subtile_row, int subtile_column,
                                    Fragment& logits, float masked) {
  const SharedValues& shared = tile.shared;
  tile.for_each(subtile_row, subtile_column, [&](int i, int slot, int at) {
    logits[i] = shared.column_ids[at] == tile.of_slot(shared.row_ids, slot) ? masked : logits[i];
  });
}

template <class Tile>
LOSSOPS_INLINE void write_row_sums(const Tile& tile, const TileSums& out,
                                   const Array<float, kSlots>& sums) {
  tile.reduce_rows(sums, Add(), [&](int own, float sum) {
    write_if_wanted(out.sums, int64_t{own} * out.tiles + tile.column / kTileColumns, sum);
  });
}

}  // namespace lossops::linear::hopper
