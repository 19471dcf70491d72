// The epilogue of Note [Exponentials from the accumulators].
#pragma once

#include "ops/families/linear/hopper/column_sums.cuh"

namespace lossops::linear::hopper {

// Returns `transform(x)` for a soft cap, in half the instructions. The error is within 4e-7 of the
// cap, and not of the result. See kMaxTunedCap.
LOSSOPS_INLINE float coarsely_capped(const LogitTransform& transform, float x) {
  const float cap = transform.cap.f32;
  const float logit =
      cap - 2 * cap * reciprocal(1 + exp2_approx(x * (2 * kLog2E * transform.scale.f32)));
  return x == -infinity<float>() ? x : logit;
}

enum class Kind : uint8_t {
  plain,      // There may be a bias.
  capped,     // There is a soft cap, and may be a bias.
  masked,     // There are ids.
  symmetric,  // There may be ids. The columns are summed too, and E is not stored.
};

// These options are template arguments, as a branch on them would spill.
template <Kind kKind, bool kSumsGaps>
class ExpEpilogue {
  static constexpr bool kCapped = kKind == Kind::capped;
  static constexpr bool kSumsColumns = kKind == Kind::symmetric;

 public:
  static constexpr bool kStores = !kSumsColumns;

  struct Args {
    Batch<float> batch;
    int64_t first_row;
    ExpSums out;
  };

  // Returns whether it has written shared memory.
  template <class Tile>
  LOSSOPS_INLINE bool begin(const Tile& tile, const Args& args) {
    const Batch<float>& batch = args.batch;
    scale_ = (kCapped ? batch.transform : batch.logit_transform()).scale.f32;
    LOSSOPS_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      const RowState& state = args.out.states[min(tile.row_of(slot), tile.rows - 1)];
      sums_[slot] = {state.offset};
      label_[slot] = tile.row_of(slot) < tile.rows ? state.label - tile.column : -1;
      max_[slot] = -infinity<float>();
    }
    if constexpr (kSumsColumns) {
      ColumnSummer::fetch_offsets(tile, args.out.columns, static_cast<int>(batch.rows));
    }
    if (has_bias(args)) {
      tile.fetch(tile.shared.offsets, [&](int column) { return batch.bias[column]; });
    }
    if (has_ids(args)) {
      tile.fetch_ids(batch.key_ids, args.first_row);
    }
    return kSumsColumns || has_bias(args) || has_ids(args);
  }

  // Returns E for the thread's part of a subtile.
  template <class Tile>
  LOSSOPS_INLINE Fragment visit(const Tile& tile, const Args& args, int subtile_row,
                                int subtile_column, Fragment logits) {
    const auto for_each = [&](auto step) { tile.for_each(subtile_row, subtile_column, step); };
    LogitTransform transform = args.batch.transform;
    transform.capped = kCapped;
    if (has_bias(args)) {
      for_each([&](int i, int, int column) { logits[i] += tile.shared.offsets[column]; });
    }
    for_each([&](int i, int, int) {
      logits[i] = kCapped ? coarsely_capped(transform, logits[i]) : scale_ * logits[i];
    });
    take_out_labels(tile, args, subtile_row, subtile_column, logits);
    if (kKind == Kind::masked || (has_ids(args) && tile.has_rows())) {
      tile.mask_duplicates(subtile_row, subtile_column, logits, -infinity<float>());
    }

    Fragment exps;
    for_each([&](int i, int slot, int) {
      max_[slot] = max(max_[slot], logits[i]);
      exps[i] = sums_[slot].add(logits[i]) * transform.damping(logits[i]);
    });
    // Otherwise nvcc puts these sums off until `end`, and spills their terms.
    const int upper = 2 * subtile_row;
    LOSSOPS_UNROLL
    for (int slot = upper; slot < upper + 2; ++slot) {
      asm volatile("" : "+f"(max_[slot]), "+f"(sums_[slot].sums[Sums::kExp]));
      if constexpr (kSumsGaps) {
        asm volatile("" : "+f"(sums_[slot].sums[Sums::kExpGap]));
      }
    }
    if constexpr (kSumsColumns) {
      columns_.add(tile, subtile_row, subtile_column, logits, max(max_[upper], max_[upper + 1]),
                   args.out.columns);
    }
    return exps;
  }

  template <class Tile>
  LOSSOPS_INLINE void end(const Tile& tile, const Args& args) const {
    tile.reduce_rows(
        max_, [](float a, float b) { return max(a, b); },
        [&](int row, float top) {
          atomicMax(&args.out.states[row].ordered_max, RowState::ordered(top));
        });
    tile.write_row_sums(args.out.exps, of_slots(Sums::kExp));
    if constexpr (kSumsGaps) {
      tile.write_row_sums(args.out.exp_gaps, of_slots(Sums::kExpGap));
    }
  }

 private:
  using Sums = RowSums<float>;

  static LOSSOPS_INLINE bool has_bias(const Args& args) {
    return (kKind == Kind::plain || kCapped) && args.batch.bias != nullptr;
  }

  static LOSSOPS_INLINE bool has_ids(const Args& args) {
    return kKind == Kind::masked || (kSumsColumns && args.batch.key_ids != nullptr);
  }

  [[nodiscard]] LOSSOPS_INLINE Array<float, kSlots> of_slots(int sum) const {
    return {sums_[0].sums[sum], sums_[1].sums[sum], sums_[2].sums[sum], sums_[3].sums[sum]};
  }

  // Records the labels' logits, and leaves -inf in their place and wherever nothing is to be
  // summed.
  template <class Tile>
  LOSSOPS_INLINE void take_out_labels(const Tile& tile, const Args& args, int subtile_row,
                                      int subtile_column, Fragment& logits) const {
    const int first = subtile_column * kSubtileColumns;
    const auto may_have_label = [&](int slot) {
      return label_[slot] >= first && label_[slot] < first + kSubtileColumns;
    };
    const auto is_beyond_rows = [&](int slot) {
      return kSumsColumns && tile.row_of(slot) >= tile.rows;
    };
    const int upper = 2 * subtile_row;
    if (may_have_label(upper) || may_have_label(upper + 1) ||
        first + kSubtileColumns > tile.classes_left || is_beyond_rows(upper + 1)) {
      float label_logits[kSlots] = {};
      tile.for_each(subtile_row, subtile_column, [&](int i, int slot, int column) {
        const bool is_label = column == label_[slot];
        label_logits[slot] = is_label ? logits[i] : label_logits[slot];
        logits[i] = is_label || column >= tile.classes_left || is_beyond_rows(slot)
                        ? -infinity<float>()
                        : logits[i];
      });
      LOSSOPS_UNROLL
      for (int slot = upper; slot < upper + 2; ++slot) {
        if (may_have_label(slot) && (label_[slot] & 7) < 2) {
          args.out.states[tile.row_of(slot)].label_logit = label_logits[slot];
        }
      }
    }
  }

  float scale_;
  Sums sums_[kSlots];
  Array<float, kSlots> max_;
  int label_[kSlots];  // These are measured from the thread's first column.
  ColumnSummer columns_;
};

}  // namespace lossops::linear::hopper
