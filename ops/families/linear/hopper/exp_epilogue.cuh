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
  plain,      // There may be a bias or ids.
  capped,     // There is a soft cap, and may be a bias.
  symmetric,  // There may be ids. The columns are summed too, and E is not stored.
};

// These options are template arguments, as a branch on them would spill.
template <Kind kKind, bool kSumsGaps>
class ExpEpilogue {
  static constexpr bool kCapped = kKind == Kind::capped;
  static constexpr bool kSumsColumns = kKind == Kind::symmetric;

 public:
  static constexpr bool kStores = !kSumsColumns;
  using Shared = SharedValues;

  struct Args {
    Batch<float> batch;
    int64_t first_row;
    ExpSums out;
  };

  template <class Tile>
  LOSSOPS_INLINE void begin(const Tile& tile, const Args& args) {
    const Batch<float>& batch = args.batch;
    transform_ = kCapped ? batch.transform : batch.logit_transform();
    transform_.capped = kCapped;
    transform_ = in_base_two(transform_);
    exps_ = exp_gaps_ = {};
    max_ = {-infinity<float>(), -infinity<float>(), -infinity<float>(), -infinity<float>()};
    tile.fetch(tile.shared.labels, [&](int row) { return args.out.states[row].label; });
    if constexpr (kSumsColumns) {
      ColumnSummer::fetch_offsets(tile, args.out, static_cast<int>(batch.rows));
    } else {
      tile.fetch(tile.shared.row_offsets, [&](int row) { return args.out.states[row].offset; });
    }
    if (has_bias(args)) {
      tile.fetch(tile.shared.column_offsets, [&](int column) { return batch.bias[column]; });
    }
    if (has_ids(args)) {
      fetch_ids(tile, batch.key_ids, args.first_row);
    }
  }

  // Returns E for the thread's part of a subtile.
  template <class Tile>
  LOSSOPS_INLINE Fragment visit(const Tile& tile, const Args& args, int subtile_row,
                                int subtile_column, Fragment logits) {
    const auto for_each = [&](auto step) { tile.for_each(subtile_row, subtile_column, step); };
    if (tile.applies(has_bias(args))) {
      for_each([&](int i, int, int column) { logits[i] += tile.shared.column_offsets[column]; });
    }
    for_each([&](int i, int, int) {
      logits[i] = kCapped ? coarsely_capped(transform_, logits[i]) : transform_(logits[i]);
    });
    take_out_labels(tile, args, subtile_row, subtile_column, logits);
    if (tile.applies(has_ids(args))) {
      mask_duplicates(tile, subtile_row, subtile_column, logits, -infinity<float>());
    }

    for_each([&](int i, int slot, int) { max_[slot] = max(max_[slot], logits[i]); });
    const auto add_to_row = [&](int i, int slot) {
      const float gap = logits[i] - tile.of_slot(tile.shared.row_offsets, slot);
      const float e = exp2_approx(gap);
      exps_[slot] += e;
      exp_gaps_[slot] += e * max(gap, kLowestOffset<float>);  // A gap of -inf adds 0.
      return e;
    };
    const int upper = 2 * subtile_row;
    const int lower = upper + 1;
    Fragment exps{};
    if constexpr (kSumsColumns) {
      columns_.add(tile, subtile_row, subtile_column, logits, max(max_[upper], max_[lower]),
                   args.out.columns, add_to_row);
    } else {
      for_each([&](int i, int slot, int) {
        exps[i] = add_to_row(i, slot) * transform_.damping(logits[i]);
      });
    }
    tile.finish_now(max_[upper], max_[lower], exps_[upper], exps_[lower],
                    kSumsGaps ? exp_gaps_[upper] : 0, kSumsGaps ? exp_gaps_[lower] : 0);
    return exps;
  }

  template <class Tile>
  LOSSOPS_INLINE void end(const Tile& tile, const Args& args) const {
    tile.reduce_rows(
        max_, [](float a, float b) { return max(a, b); },
        [&](int row, float top) {
          atomicMax(&args.out.states[row].ordered_max, RowState::ordered(top));
        });
    write_row_sums(tile, args.out.exps, exps_);
    if constexpr (kSumsGaps) {
      write_row_sums(tile, args.out.exp_gaps, exp_gaps_);
    }
  }

 private:
  static LOSSOPS_INLINE bool has_bias(const Args& args) {
    return !kSumsColumns && args.batch.bias != nullptr;
  }

  static LOSSOPS_INLINE bool has_ids(const Args& args) {
    return !kCapped && args.batch.key_ids != nullptr;
  }

  // Records the labels' logits, and leaves -inf in their place and wherever nothing is to be
  // summed.
  template <class Tile>
  LOSSOPS_INLINE void take_out_labels(const Tile& tile, const Args& args, int subtile_row,
                                      int subtile_column, Fragment& logits) const {
    const int first = subtile_column * kSubtileColumns;
    // These are measured from the thread's first column.
    const int upper = 2 * subtile_row;
    const int labels[] = {tile.of_slot(tile.shared.labels, upper) - tile.column,
                          tile.of_slot(tile.shared.labels, upper + 1) - tile.column};
    const auto may_have_label = [&](int slot) {
      return labels[slot % 2] >= first && labels[slot % 2] < first + kSubtileColumns;
    };
    const auto is_beyond_rows = [&](int slot) {
      return kSumsColumns && tile.row_of(slot) >= tile.rows;
    };
    if (may_have_label(upper) || may_have_label(upper + 1) ||
        first + kSubtileColumns > tile.columns_left || is_beyond_rows(upper + 1)) {
      float label_logits[kSlots] = {};
      tile.for_each(subtile_row, subtile_column, [&](int i, int slot, int column) {
        const bool is_label = column == labels[slot % 2];
        label_logits[slot] = is_label ? logits[i] : label_logits[slot];
        logits[i] = is_label || column >= tile.columns_left || is_beyond_rows(slot)
                        ? -infinity<float>()
                        : logits[i];
      });
      LOSSOPS_UNROLL
      for (int slot = upper; slot < upper + 2; ++slot) {
        if (may_have_label(slot) && (labels[slot % 2] & 7) < 2 && tile.row_of(slot) < tile.rows) {
          args.out.states[tile.row_of(slot)].label_logit = label_logits[slot];
        }
      }
    }
  }

  LogitTransform transform_{1, 1, 1, false};
  Array<float, kSlots> exps_;
  Array<float, kSlots> exp_gaps_;
  Array<float, kSlots> max_;
  ColumnSummer columns_;
};

}  // namespace lossops::linear::hopper
