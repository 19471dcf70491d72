// The epilogue of exp_product, as a leaf of CUTLASS's epilogue visitor tree.
#pragma once

#include <cutlass/epilogue/fusion/sm90_callbacks_tma_warpspecialized.hpp>

#include "ops/cuda/thread_group.cuh"
#include "ops/families/linear/hopper/exp_product.h"

namespace lossops::linear::hopper {

namespace fusion = cutlass::epilogue::fusion;

// CUTLASS visits a tile in subtiles of this shape. A subtile's rows are whole cache lines.
inline constexpr int kSubtileRows = 64;
inline constexpr int kSubtileColumns = 64;

// Returns `transform(x)` for a soft cap, in half the instructions. The error is within 4e-7 of the
// cap, and not of the result. See kMaxTunedCap.
LOSSOPS_INLINE float coarsely_capped(const LogitTransform& transform, float x) {
  const float cap = transform.cap.f32;
  const float logit =
      cap - 2 * cap * reciprocal(1 + exp2_approx(x * (2 * kLog2E * transform.scale.f32)));
  return x == -infinity<float>() ? x : logit;
}

struct EpilogueArgs {
  TileSums sums;
  const float* bias;
  LogitTransform transform{1, 1, 1, false};
};

// Each warp keeps its own copy of the tile's bias in shared memory, so warps need no barrier. The
// two warp groups share these, as the ping-pong schedule lets only one run its epilogue at a time.
struct BiasCopies {
  float2 of_warp[cutlass::NumWarpsPerWarpGroup][kTileColumns / 2];
};

// One thread's share of one tile. In wgmma's layout a thread has two rows of a subtile, 8 apart,
// and shares them with three neighbouring lanes. So it has four rows of the tile, in four slots.
// `Coordinates` gives the place of each of its accumulators, measured from its first.
// The soft cap and the entropy's sum are template arguments, as a branch on them would spill.
template <bool kCapped, bool kSumsGaps, class Coordinates>
class ExpCallbacks : public fusion::EmptyConsumerStoreCallbacks {
 public:
  // The thread's first accumulator is at `row` and `column` of a product of `rows` x `classes`.
  LOSSOPS_INLINE ExpCallbacks(const EpilogueArgs& args, float2* bias, Coordinates coordinates,
                              int row, int column, int rows, int classes)
      : args_(args),
        bias_(bias),
        coordinates_(coordinates),
        row_(row),
        column_(column),
        rows_(rows),
        classes_left_(classes - column) {}

  LOSSOPS_INLINE void begin() {
    LOSSOPS_UNROLL
    for (int slot = 0; slot < kSlots; ++slot) {
      const RowState& state = args_.sums.states[min(row_of(slot), rows_ - 1)];
      sums_[slot] = {state.offset};
      label_[slot] = row_of(slot) < rows_ ? state.label - column_ : -1;
      max_[slot] = -infinity<float>();
    }
    if (args_.bias != nullptr) {
      // The bias is fetched once for the tile, as a load in each subtile would wait for L2.
      const auto* pairs = reinterpret_cast<const float2*>(args_.bias + (column_ & -8));
      LOSSOPS_UNROLL
      for (int first = 0; first < kTileColumns / 2; first += cuda::kWarp) {
        const int pair = first + threadIdx.x % cuda::kWarp;
        bias_[pair] = __ldg(pairs + pair);
      }
      __syncwarp();
    }
  }

  // Returns E for the thread's part of a subtile.
  template <int kCount>
  LOSSOPS_INLINE cutlass::Array<float, kCount> visit(const cutlass::Array<float, kCount>& products,
                                                     int /*fragment*/, int subtile_row,
                                                     int subtile_column) {
    static_assert(kCount * cutlass::NumThreadsPerWarpGroup == kSubtileRows * kSubtileColumns);
    const auto places = coordinates_(cute::_, cute::_, cute::_, subtile_row, subtile_column);
    // Each test of an option stands outside such a loop, so that it is made once for a subtile.
    const auto for_each = [&](auto step) {
      LOSSOPS_UNROLL
      for (int i = 0; i < kCount; ++i) {
        step(i, slot_of(cute::get<0>(places(i))), int{cute::get<1>(places(i))});
      }
    };
    LogitTransform transform = args_.transform;
    transform.capped = kCapped;

    cutlass::Array<float, kCount> logits = products;
    if (args_.bias != nullptr) {
      const float2* pairs = bias_ + threadIdx.x % kLanesPerRow;
      for_each([&](int i, int, int column) {
        const float2 pair = pairs[column / 2];
        logits[i] += column % 2 == 0 ? pair.x : pair.y;
      });
    }
    for_each([&](int i, int, int) {
      logits[i] = kCapped ? coarsely_capped(transform, logits[i]) : transform(logits[i]);
    });

    const int first = subtile_column * kSubtileColumns;
    const auto may_have_label = [&](int slot) {
      return label_[slot] >= first && label_[slot] < first + kSubtileColumns;
    };
    const int upper = 2 * subtile_row;
    if (may_have_label(upper) || may_have_label(upper + 1) ||
        first + kSubtileColumns > classes_left_) {
      float label_logits[kSlots] = {};
      for_each([&](int i, int slot, int column) {
        label_logits[slot] = column == label_[slot] ? logits[i] : label_logits[slot];
        logits[i] =
            column == label_[slot] || column >= classes_left_ ? -infinity<float>() : logits[i];
      });
      LOSSOPS_UNROLL
      for (int slot = upper; slot < upper + 2; ++slot) {
        // A thread has the first two of every eight columns.
        if (may_have_label(slot) && (label_[slot] & 7) < 2) {
          args_.sums.states[row_of(slot)].label_logit = label_logits[slot];
        }
      }
    }

    cutlass::Array<float, kCount> exps;
    for_each([&](int i, int slot, int) {
      max_[slot] = max(max_[slot], logits[i]);
      exps[i] = sums_[slot].add(logits[i]) * transform.damping(logits[i]);
    });
    // Otherwise nvcc puts these sums off until `end`, and spills their terms.
    LOSSOPS_UNROLL
    for (int slot = upper; slot < upper + 2; ++slot) {
      asm volatile("" : "+f"(max_[slot]), "+f"(sums_[slot].sums[Sums::kExp]));
      if constexpr (kSumsGaps) {
        asm volatile("" : "+f"(sums_[slot].sums[Sums::kExpGap]));
      }
    }
    return exps;
  }

  // The four lanes that share four rows write one row each.
  LOSSOPS_INLINE void end() {
    const cuda::ThreadGroup quad(kLanesPerRow);
    const int row = row_of(quad.lane());
    const float top = of_own_slot([&](int slot) { return max_[slot]; },
                                  [](float a, float b) { return max(a, b); });
    if (row < rows_) {
      atomicMax(&args_.sums.states[row].ordered_max, RowState::ordered(top));
    }
    const auto write = [&](float* out, int which) {
      const float sum = of_own_slot([&](int slot) { return sums_[slot].sums[which]; },
                                    [](float a, float b) { return a + b; });
      if (row < rows_) {
        out[int64_t{row} * args_.sums.tiles + column_ / kTileColumns] = sum;
      }
    };
    write(args_.sums.exps, Sums::kExp);
    if constexpr (kSumsGaps) {
      write(args_.sums.exp_gaps, Sums::kExpGap);
    }
  }

 private:
  using Sums = RowSums<float>;
  static constexpr int kSlots = 4;
  static constexpr int kLanesPerRow = 4;

  static LOSSOPS_INLINE int slot_of(int row) {
    return row / kSubtileRows * 2 + row % kSubtileRows / 8;
  }

  LOSSOPS_INLINE int row_of(int slot) const {
    return row_ + slot / 2 * kSubtileRows + slot % 2 * 8;
  }

  // A reduce-scatter: lane i of the four gets the combination of their values for slot i.
  template <class Value, class Combine>
  static LOSSOPS_INLINE float of_own_slot(Value value, Combine combine) {
    const auto exchange = [&](int bit, float low, float high) {
      const bool is_high = (threadIdx.x & bit) != 0;
      return combine(is_high ? high : low,
                     __shfl_xor_sync(cuda::kEveryLane, is_high ? low : high, bit));
    };
    const float upper_rows = exchange(1, value(0), value(1));
    const float lower_rows = exchange(1, value(2), value(3));
    return exchange(2, upper_rows, lower_rows);
  }

  const EpilogueArgs& args_;
  float2* bias_;
  Coordinates coordinates_;
  int row_;
  int column_;
  int rows_;
  int classes_left_;  // This and the labels are measured from `column_`.
  Sums sums_[kSlots];
  float max_[kSlots];
  int label_[kSlots];
};

// CUTLASS dictates these members. The base supplies those that say that no operand is loaded.
template <bool kCapped, bool kSumsGaps>
struct ExpVisitor : fusion::Sm90VisitorImpl<> {
  using Arguments = EpilogueArgs;
  using Params = EpilogueArgs;
  using SharedStorage = BiasCopies;

  static Params to_underlying_arguments(const auto& /*shape*/, const Arguments& args,
                                        void* /*workspace*/) {
    return args;
  }

  static size_t get_workspace_size(const auto& /*shape*/, const Arguments& /*args*/) { return 0; }

  LOSSOPS_INLINE ExpVisitor(const Params& params, const SharedStorage& shared)
      : args(params), bias(const_cast<BiasCopies&>(shared)) {}

  template <bool kReferenceSource, class... Types>
  LOSSOPS_INLINE auto get_consumer_store_callbacks(
      const fusion::ConsumerStoreArgs<Types...>& tile) {
    const int rows = cute::get<0>(tile.problem_shape_mnkl);
    const int classes = cute::get<1>(tile.problem_shape_mnkl);
    // The residue is what remains of the product from the thread's first accumulator on.
    const int row = rows - cute::get<0>(tile.residue_tCcD);
    const int column = classes - cute::get<1>(tile.residue_tCcD);
    return ExpCallbacks<kCapped, kSumsGaps, decltype(tile.tCcD)>(
        args, bias.of_warp[tile.thread_idx / cuda::kWarp], tile.tCcD, row, column, rows, classes);
  }

  const Params& args;
  BiasCopies& bias;
};

}  // namespace lossops::linear::hopper
