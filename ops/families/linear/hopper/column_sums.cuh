// The sums along columns that the symmetric loss adds to the epilogue of exp_epilogue.cuh.
#pragma once

#include "ops/families/linear/hopper/pair_offsets.cuh"

namespace lossops::linear::hopper {

class ColumnSummer {
 public:
  // The keys from `count` on have no softmax.
  template <class Tile>
  static LOSSOPS_INLINE void fetch_offsets(const Tile& tile, const ExpSums& out, int count) {
    float least = infinity<float>();
    const auto column_offset = [&](int key) {
      const float offset = key < count ? out.columns.states[key].offset : infinity<float>();
      least = fminf(least, offset);
      return offset;
    };
    fetch_pair_offsets(
        tile, [&](int row) { return out.states[row].offset; }, column_offset,
        [](int /*key*/) { return 1.0F; });
    const int ordered = __reduce_min_sync(cuda::kEveryLane, RowState::ordered(least));
    if (threadIdx.x % cuda::kWarp == 0) {
      tile.shared.least_column_offsets[warp()] = __int_as_float(flip_if_negative(ordered));
    }
  }

  // No logit of the subtile is above `top`. `add_to_row(index, slot)` is called for each logit, and
  // returns its power against the row's offset.
  template <class Tile, class AddToRow>
  LOSSOPS_INLINE void add(const Tile& tile, int subtile_row, int subtile_column,
                          const Fragment& logits, float top, const ColumnSums& out,
                          AddToRow add_to_row) {
    const ByColumn<float>& offsets = tile.shared.column_offsets;
    if (subtile_row == 0) {
      sums_ = {};
    }
    if (subtile_row == 0 && subtile_column == 0) {
      const Array<float, kPartsPerTile> least = tile.shared.least_column_offsets;
      least_offset_ = fminf(fminf(least[0], least[1]), fminf(least[2], least[3]));
    }
    // A column's largest logit is needed only if it is far above the offset, which is rare.
    if (top - least_offset_ > kMaxGap) {
      RowState* states = out.states + tile.column;
      tile.for_each(subtile_row, subtile_column, [&](int i, int, int column) {
        raise_if(logits[i] - offsets[column] > kMaxGap, &states[column].ordered_max,
                 RowState::ordered(logits[i]));
      });
    }
    const auto sum_of = [&](int column) -> float& {
      return sums_[column % kSubtileColumns / 8 * 2 + column % 2];
    };
    if (has_near_offsets(tile)) {
      tile.for_each(subtile_row, subtile_column, [&](int i, int slot, int column) {
        sum_of(column) += add_to_row(i, slot) * tile.of_slot(tile.shared.row_ratios, slot);
      });
    } else {
      tile.for_each(subtile_row, subtile_column, [&](int i, int slot, int column) {
        add_to_row(i, slot);
        sum_of(column) += exp2_approx(logits[i] - offsets[column]);
      });
    }
    if (subtile_row == kTileRows / kSubtileRows - 1) {
      write(tile, subtile_column, out);
    } else {
      apply([&](auto... sums) { tile.finish_now(sums...); }, sums_);
    }
  }

 private:
  static LOSSOPS_INLINE int warp() { return threadIdx.x / cuda::kWarp % kPartsPerTile; }

  // This is atomicMax with no branch around it, as so many branches would spill.
  static LOSSOPS_INLINE void raise_if(bool condition, int* at, int value) {
    asm volatile("{.reg .pred p; setp.ne.s32 p, %0, 0; @p red.global.max.s32 [%1], %2;}"
                 :
                 : "r"(int{condition}), "l"(at), "r"(value));
  }

  // Eight lanes of a warp share each column. Lane i ends with columns 2i and 2i + 1 of the subtile.
  template <class Tile>
  LOSSOPS_INLINE void write(const Tile& tile, int subtile_column, const ColumnSums& out) const {
    Array<float, 2> own = halved(halved(halved(sums_, 16, Add()), 8, Add()), 4, Add());
    const int pair = subtile_column * kSubtileColumns / 2 + threadIdx.x % cuda::kWarp;
    if (has_near_offsets(tile)) {
      const auto ratios = tile.shared.column_ratios.items[pair];
      own = {own[0] * ratios[0], own[1] * ratios[1]};
    }
    const int part = tile.row / kTileRows * kPartsPerTile + warp();
    const int column = tile.first_column() + 2 * pair;
    if (part < out.parts && column < out.pitch) {
      *reinterpret_cast<float2*>(out.sums + int64_t{part} * out.pitch + column) = {own[0], own[1]};
    }
  }

  Array<float, Fragment::kElements / 2> sums_;
  float least_offset_;
};

}  // namespace lossops::linear::hopper
