// The epilogue of the second pass of Note [The symmetric loss]. It writes G but for the diagonal.
#pragma once

#include "ops/families/linear/hopper/thread_tile.cuh"

namespace lossops::linear::hopper {

class PairGradsEpilogue {
 public:
  static constexpr bool kStores = true;

  struct Args {
    Batch<float> batch;
    int64_t first_row;
    PairGrads<float> grads;
    TileSums weighted_logits;
  };

  // Returns whether it has written shared memory.
  template <class Tile>
  LOSSOPS_INLINE bool begin(const Tile& tile, const Args& args) {
    scale_ = args.batch.logit_transform().scale.f32;
    sums_ = {};
    LOSSOPS_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      of_queries_[slot] =
          args.grads.of_queries[args.first_row + min(tile.row_of(slot), tile.rows - 1)];
    }
    tile.fetch(tile.shared.offsets, [&](int key) { return args.grads.of_keys.offsets[key]; });
    tile.fetch(tile.shared.factors, [&](int key) { return args.grads.of_keys.factors[key]; });
    if (args.batch.key_ids != nullptr) {
      tile.fetch_ids(args.batch.key_ids, args.first_row);
    }
    return true;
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
        first + kSubtileColumns > tile.classes_left) {
      for_each([&](int i, int slot, int column) {
        logits[i] = column == diagonal(slot) || column >= tile.classes_left ? kMasked : logits[i];
      });
    }
    if (args.batch.key_ids != nullptr && tile.has_rows()) {
      tile.mask_duplicates(subtile_row, subtile_column, logits, kMasked);
    }

    Fragment grads;
    for_each([&](int i, int slot, int column) {
      const ScaledExp<float> of_key{tile.shared.offsets[column], tile.shared.factors[column]};
      grads[i] = of_queries_[slot](logits[i]) + of_key(logits[i]);
      sums_[slot] += grads[i] * logits[i];
    });
    // Otherwise nvcc puts these sums off until `end`, and spills their terms.
    asm volatile("" : "+f"(sums_[upper]), "+f"(sums_[upper + 1]));
    return grads;
  }

  template <class Tile>
  LOSSOPS_INLINE void end(const Tile& tile, const Args& args) const {
    tile.write_row_sums(args.weighted_logits, sums_);
  }

 private:
  float scale_;
  ScaledExp<float> of_queries_[kSlots];
  Array<float, kSlots> sums_;
};

}  // namespace lossops::linear::hopper
