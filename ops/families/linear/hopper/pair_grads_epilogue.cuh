// The epilogue of the second pass of Note [The symmetric loss]. It writes G but for the diagonal.
#pragma once

#include "ops/families/linear/hopper/pair_offsets.cuh"

namespace lossops::linear::hopper {

class PairGradsEpilogue {
 public:
  static constexpr bool kStores = true;
  using Shared = SharedValues;

  struct Args {
    Batch<float> batch;
    int64_t first_row;
    PairGrads<float> grads;
    TileSums weighted_logits;
  };

  template <class Tile>
  LOSSOPS_INLINE void begin(const Tile& tile, const Args& args) {
    scale_ = in_base_two(args.batch.logit_transform()).scale.f32;
    sums_ = {};
    const ScaledExps<float>& of_queries = args.grads.of_queries;
    const auto key_factor = [&](int key) { return args.grads.of_keys.factors[key]; };
    fetch_pair_offsets(
        tile, [&](int row) { return of_queries.offsets[args.first_row + row]; },
        [&](int key) { return args.grads.of_keys.offsets[key]; }, key_factor);
    tile.fetch(tile.shared.row_factors,
               [&](int row) { return of_queries.factors[args.first_row + row]; });
    tile.fetch(tile.shared.column_factors, key_factor);
    if (args.batch.key_ids != nullptr) {
      fetch_ids(tile, args.batch.key_ids, args.first_row);
    }
  }

  template <class Tile>
  LOSSOPS_INLINE Fragment visit(const Tile& tile, const Args& args, int subtile_row,
                                int subtile_column, Fragment logits) {
    // A logit of -inf would make NaN of its product with a gradient of 0.
    constexpr float kMasked = kLowestOffset<float>;
    const auto for_each = [&](auto step) { tile.for_each(subtile_row, subtile_column, step); };
    for_each([&](int i, int, int) { logits[i] *= scale_; });

    const auto diagonal = [&](int slot) {
      return static_cast<int>(args.first_row) + tile.row_of(slot) - tile.column;
    };
    const int upper = 2 * subtile_row;
    const int first = subtile_column * kSubtileColumns;
    if ((diagonal(upper + 1) >= first && diagonal(upper) < first + kSubtileColumns) ||
        first + kSubtileColumns > tile.columns_left) {
      for_each([&](int i, int slot, int column) {
        logits[i] = column == diagonal(slot) || column >= tile.columns_left ? kMasked : logits[i];
      });
    }
    if (tile.applies(args.batch.key_ids != nullptr)) {
      mask_duplicates(tile, subtile_row, subtile_column, logits, kMasked);
    }

    Fragment grads;
    const SharedValues& shared = tile.shared;
    const auto write = [&](auto grad_of) {
      for_each([&](int i, int slot, int column) {
        const float in_row = exp2_approx(logits[i] - tile.of_slot(shared.row_offsets, slot));
        grads[i] = grad_of(i, slot, column, in_row, tile.of_slot(shared.row_factors, slot));
        sums_[slot] += grads[i] * logits[i];
      });
    };
    if (has_near_offsets(tile)) {
      write([&](int, int slot, int column, float in_row, float factor) {
        return in_row *
               (factor + tile.of_slot(shared.row_ratios, slot) * shared.column_ratios[column]);
      });
    } else {
      write([&](int i, int, int column, float in_row, float factor) {
        const float in_column = exp2_approx(logits[i] - shared.column_offsets[column]);
        return in_row * factor + in_column * shared.column_factors[column];
      });
    }
    tile.finish_now(sums_[upper], sums_[upper + 1]);
    return grads;
  }

  template <class Tile>
  LOSSOPS_INLINE void end(const Tile& tile, const Args& args) const {
    write_row_sums(tile, args.weighted_logits, sums_);
  }

 private:
  float scale_;
  Array<float, kSlots> sums_;
};

}  // namespace lossops::linear::hopper
