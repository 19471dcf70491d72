// Hard mining at the speed of tensor cores, with the results of exact distances.
//
// Points are centred and rounded to bfloat16, and cuBLAS multiplies those. The rounded points'
// distance is then known but for the error of a float32 sum, and the real points' differs from it
// by no more than each was moved. That bounds how far a positive and how near a negative can be.
// Only references whose bound beats the best so far are measured, which is one or two for most
// anchors. An anchor that needs many, or meets a number that is not finite, is left to the exact
// kernels.
#pragma once

#include "ops/mining/cuda/quads.cuh"

namespace lossops::mining {

struct SketchPoints {
  Side side;
  Quads<float> points;
  const float* centre;
  Matrix rounded;
  Sketch* sketches;

  LOSSOPS_INLINE void operator()(const Block<float>& team, int64_t row) const {
    Values<double, 2> squares{};  // of the rounded point, and of what rounding took away
    for (int64_t column = team.lane() * kQuad; column < rounded.columns;
         column += team.size() * kQuad) {
      const Quad<float> quad = points.read(row, column);
      Values<float, 2> run{};
      Values<unsigned, 2> words{};
      LOSSOPS_UNROLL
      for (int i = 0; i < kQuad; ++i) {
        const float centred = column + i < side.points.columns ? quad[i] - centre[column + i] : 0;
        const __nv_bfloat16 narrow = __float2bfloat16(centred);
        words[i / 2] |= unsigned{__bfloat16_as_ushort(narrow)} << (i % 2 * 16);
        run[0] += square(__bfloat162float(narrow));
        run[1] += square(centred - __bfloat162float(narrow));
      }
      cuda::write(rounded.at(row, column), uint2{words[0], words[1]});
      squares = {squares[0] + run[0], squares[1] + run[1]};
    }
    squares = team.total(squares);
    if (team.lane() == 0 && row < side.points.rows) {
      // A zero vector is as far from all others as a unit vector in a dimension of its own.
      const auto own_square = static_cast<float>(squares[0] + (side.is_zero(row) ? 1 : 0));
      // This covers every float32 rounding on the way, as no distance exceeds two lengths together.
      constexpr float kRoundings = 0x1p-17F;
      sketches[row] = {side.labels[row], own_square,
                       sqrt(static_cast<float>(squares[1])) + kRoundings * sqrt(own_square)};
    }
  }
};

// A block takes this many anchors, so that a reference's sketch is read once for all of them, and
// then each warp searches for the positive or the negative of one.
inline constexpr int kScreenRows = kWarps / 2;

template <bool kPlain>
struct ScreenLaunch {
  Tile<float> tile;
  Quads<float, kPlain> anchor_points;
  Quads<float, kPlain> reference_points;
  const Sketch* anchors;
  const Sketch* references;
  float sum_error;  // of twice a product, relative to the sum of its points' squares
  int patience;     // the most references that a search measures

  // The most that a positive's distance, or a negative's negated distance, can be, less the
  // anchor's doubt.
  LOSSOPS_INLINE float bound(float anchor_square, const Sketch& reference, float product,
                             bool positive) const {
    const float sign = positive ? 1 : -1;
    const float square = (anchor_square + reference.square) * (1 + sign * sum_error) - 2 * product;
    return sign * rough_sqrt(larger(square, 0.0F)) + reference.doubt;
  }

  // For a whole warp to call.
  LOSSOPS_INLINE float measure(int64_t anchor, int reference) const {
    constexpr int kInFlight = 2;
    Values<double, 1> sum{};
    for (int64_t column = threadIdx.x % kWarp * kQuad; column < anchor_points.matrix.columns;
         column += kInFlight * kWarp * kQuad) {
      Values<Quad<float>, kInFlight> lefts;
      Values<Quad<float>, kInFlight> rights;
      LOSSOPS_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        lefts[i] = anchor_points.fetch(anchor, column + i * kWarp * kQuad);
        rights[i] = reference_points.fetch(reference, column + i * kWarp * kQuad);
      }
      float run = 0;
      LOSSOPS_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const Quad<float> left = anchor_points.widen(lefts[i]);
        const Quad<float> right = reference_points.widen(rights[i]);
        LOSSOPS_UNROLL
        for (int j = 0; j < kQuad; ++j) {
          run = SquareTerm::add(run, left[j], right[j], 0.0F);
        }
      }
      sum[0] += run;
    }
    const auto total = static_cast<float>(cuda::Team(kWarp).total(sum)[0]);
    return tile.batch.square(anchor, reference, total);
  }

  // Within two units in the last place.
  static LOSSOPS_INLINE float rough_sqrt(float x) {
    float root;
    asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(x));
    return root;
  }
};

// Sums of squares and products of such points cannot overflow.
LOSSOPS_INLINE bool is_tame(const Sketch& sketch) { return sketch.square < 0x1p120F; }

// One warp's search. Thread t of the block has looked at references t, t + kThreads and so on, and
// `leaders` has the best bound among each thread's. Returns false if it runs out of patience.
template <bool kPlain>
LOSSOPS_INLINE bool search(const ScreenLaunch<kPlain>& work, int64_t row, bool positive,
                           const Candidate<float>* leaders, Candidate<float>& best) {
  const int lane = threadIdx.x % kWarp;
  const int64_t anchor = work.tile.first + row;
  const Sketch own = work.anchors[anchor];
  const int twin = work.tile.batch.twin_of(anchor);
  const auto references = static_cast<int>(work.reference_points.matrix.rows);
  const Role wanted = positive ? Role::positive : Role::negative;
  const float sign = positive ? 1 : -1;

  Candidate<float> favourite = Candidate<float>::nobody();
  for (int thread = lane; thread < kThreads; thread += kWarp) {
    favourite.consider(leaders[thread]);
  }
  best = best_in_warp(favourite);
  if (!best.exists()) {
    return true;
  }
  const int measured_first = best.index;
  best.value = sign * work.measure(anchor, best.index);
  const auto could_win = [&](const Candidate<float>& bound) {
    return Candidate<float>{bound.value + own.doubt, bound.index}.beats(
        {sign * sqrt(abs(best.value)), best.index});
  };

  int patience = work.patience;
  for (int base = 0; base < kThreads; base += kWarp) {
    for (unsigned threads = __ballot_sync(kEveryLane, could_win(leaders[base + lane]));
         threads != 0; threads &= threads - 1) {
      for (int first = base + __ffs(threads) - 1; first < references; first += kWarp * kThreads) {
        Candidate<float> bound = Candidate<float>::nobody();
        if (const int index = first + lane * kThreads; index < references) {
          const Sketch other = work.references[index];
          const float product = work.tile.squares.row(row)[index];
          if (Batch::role_of(other.label == own.label, index == twin) == wanted &&
              index != measured_first) {
            bound = {work.bound(own.square, other, product, positive), index};
            // No distance is below 0, so of many duplicates only the first need be measured.
            bound.value = positive ? bound.value : smaller(bound.value, -own.doubt);
          }
        }
        while (const unsigned lanes = __ballot_sync(kEveryLane, could_win(bound))) {
          if (--patience < 0) {
            return false;
          }
          const int next = __ffs(lanes) - 1;
          const int index = first + next * kThreads;
          best.consider({sign * work.measure(anchor, index), index});
          bound = lane == next ? Candidate<float>::nobody() : bound;
        }
      }
    }
  }
  return true;
}

using Leaders = Candidate<float>[2][kThreads];  // among the positives, and among the negatives

// Finds this thread's leaders for the block's anchors, and returns whether its references are tame.
// This is what reads the products, so it keeps many loads in flight and few registers otherwise.
template <bool kPlain>
LOSSOPS_INLINE bool find_leaders(const ScreenLaunch<kPlain>& work, int64_t first_row,
                                 Leaders* leaders) {
  constexpr int kInFlight = 3;
  const Tile<float>& tile = work.tile;
  const auto references = static_cast<int>(work.reference_points.matrix.rows);
  const int first_twin = tile.batch.twin_of(tile.first + first_row);
  Values<int64_t, kScreenRows> labels;
  Values<float, kScreenRows> squares;
  Values<Candidate<float>, kScreenRows> nearest;
  LOSSOPS_UNROLL
  for (int i = 0; i < kScreenRows; ++i) {
    const Sketch own = work.anchors[tile.first + smaller(first_row + i, tile.rows - 1)];
    labels[i] = own.label;
    squares[i] = own.square;
    leaders[i][0][threadIdx.x] = nearest[i] = Candidate<float>::nobody();
  }
  bool tame = true;
  const auto look = [&]<int kTurns>(int base) {
    Values<Values<float, kScreenRows>, kTurns> products;
    Values<Sketch, kTurns> others;
    LOSSOPS_UNROLL
    for (int i = 0; i < kScreenRows; ++i) {
      const float* row = tile.squares.row(smaller(first_row + i, tile.rows - 1)) + base;
      LOSSOPS_UNROLL
      for (int turn = 0; turn < kTurns; ++turn) {
        products[turn][i] = __ldcs(row + turn * kThreads);
      }
    }
    LOSSOPS_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      others[turn] = work.references[base + turn * kThreads];
    }
    LOSSOPS_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      const int index = base + turn * kThreads;
      const Sketch& other = others[turn];
      tame &= is_tame(other);
      bool has_positive = false;
      LOSSOPS_UNROLL
      for (int i = 0; i < kScreenRows; ++i) {
        const float bound = work.bound(squares[i], other, products[turn][i], false);
        const bool negative = other.label != labels[i];
        const bool leads = negative & (bound > nearest[i].value);
        nearest[i] = {leads ? bound : nearest[i].value, leads ? index : nearest[i].index};
        has_positive |= !negative;
      }
      if (has_positive) {
        LOSSOPS_UNROLL
        for (int i = 0; i < kScreenRows; ++i) {
          if (other.label == labels[i] && (first_twin < 0 || index != first_twin + i)) {
            leaders[i][0][threadIdx.x].consider_later(
                {work.bound(squares[i], other, products[turn][i], true), index});
          }
        }
      }
    }
  };
  int base = threadIdx.x;
  LOSSOPS_NO_UNROLL
  for (; base + (kInFlight - 1) * kThreads < references; base += kInFlight * kThreads) {
    look.template operator()<kInFlight>(base);
  }
  LOSSOPS_NO_UNROLL
  for (; base < references; base += kThreads) {
    look.template operator()<1>(base);
  }
  LOSSOPS_UNROLL
  for (int i = 0; i < kScreenRows; ++i) {
    leaders[i][1][threadIdx.x] = nearest[i];
  }
  return tame;
}

template <bool kPlain>
__global__ void __launch_bounds__(kThreads, 4)
    screen_kernel(const __grid_constant__ ScreenLaunch<kPlain> work) {
  __shared__ Leaders leaders[kScreenRows];
  __shared__ Candidate<float> winners[kScreenRows][2];
  __shared__ bool decided[kScreenRows][2];
  const Tile<float>& tile = work.tile;
  const int64_t first_row = int64_t{blockIdx.x} * kScreenRows;
  const bool tame = __syncthreads_and(find_leaders(work, first_row, leaders));

  const int place = threadIdx.x / kWarp / 2;
  const int kind = threadIdx.x / kWarp % 2;
  const int64_t row = first_row + place;
  if (row < tile.rows) {
    Candidate<float> best = Candidate<float>::nobody();
    const bool found = tame && is_tame(work.anchors[tile.first + row]) &&
                       search(work, row, kind == 0, leaders[place][kind], best);
    if (threadIdx.x % kWarp == 0) {
      winners[place][kind] = {abs(best.value), best.index};
      decided[place][kind] = found;
    }
  }
  __syncthreads();
  if (row < tile.rows && threadIdx.x % (2 * kWarp) == 0) {
    const bool done = decided[place][0] && decided[place][1];
    tile.pending[row] = done ? 0 : 1;
    if (done) {
      record_hardest<Block<float>>(tile, row, {winners[place][0], winners[place][1], {}, false});
    }
  }
}

}  // namespace lossops::mining
