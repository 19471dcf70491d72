// Hard mining at the speed of tensor cores, with the results of exact distances.
//
// Points are centred and rounded to bfloat16, and cuBLAS multiplies those. The rounded points'
// distance is then known but for the error of a float32 sum, and the real points' differs from it
// by no more than each was moved. That bounds how far a positive and how near a negative can be.
// Only references whose bound beats the best so far are measured, which is one or two for most
// anchors. An anchor that needs many, or meets a number that is not finite, is left to the exact
// kernels.
#pragma once

#include "ops/mining/cuda/vec4.cuh"

namespace lossops::mining {

struct RoundPoints {
  PointSet point_set;
  Vec4Matrix<float> points;
  const float* centre;
  Matrix rounded;
  RoundedPoint* rounded_points;

  LOSSOPS_INLINE void operator()(const Block<float>& group, int64_t row) const {
    // These belong to the rounded point, and to what rounding took away.
    Array<double, 2> sq_norms{};
    for (int64_t column = group.lane() * kVec4; column < rounded.columns();
         column += group.size() * kVec4) {
      const Vec4<float> vec = points.read(row, column);
      Array<float, 2> run{};
      Array<unsigned, 2> words{};
      LOSSOPS_UNROLL
      for (int i = 0; i < kVec4; ++i) {
        const float centred =
            column + i < point_set.points.columns() ? vec[i] - centre[column + i] : 0;
        const __nv_bfloat16 narrow = __float2bfloat16(centred);
        words[i / 2] |= unsigned{__bfloat16_as_ushort(narrow)} << (i % 2 * 16);
        run[0] += square(__bfloat162float(narrow));
        run[1] += square(centred - __bfloat162float(narrow));
      }
      cuda::write(rounded.address(row, column), uint2{words[0], words[1]});
      sq_norms = {sq_norms[0] + run[0], sq_norms[1] + run[1]};
    }
    sq_norms = group.total(sq_norms);
    if (group.lane() == 0 && row < point_set.points.rows()) {
      // A zero vector is as far from all others as a unit vector in a dimension of its own.
      const auto own_sq_norm = static_cast<float>(sq_norms[0] + (point_set.is_zero(row) ? 1 : 0));
      // This covers every float32 rounding on the way, as no distance exceeds two lengths together.
      constexpr float kRoundings = 0x1p-17F;
      rounded_points[row] = {
          point_set.labels[row], own_sq_norm,
          sqrt(static_cast<float>(sq_norms[1])) + kRoundings * sqrt(own_sq_norm)};
    }
  }
};

// A block takes this many anchors, so that a reference's RoundedPoint is read once for all of them,
// and then each warp searches for the positive or the negative of one.
inline constexpr int kPrefilterRows = kWarps / 2;

template <bool kAlignedF32>
struct PrefilterArgs {
  Tile<float> tile;
  Vec4Matrix<float, kAlignedF32> anchor_points;
  Vec4Matrix<float, kAlignedF32> reference_points;
  const RoundedPoint* anchors;
  const RoundedPoint* references;
  // This bounds the error of twice a product, relative to the sum of its points' squared norms.
  float sum_error;
  int max_candidates;  // A search measures at most this many references.

  // Returns the most that a positive's distance, or a negative's negated distance, can be, less the
  // anchor's error bound.
  LOSSOPS_INLINE float bound(float anchor_sq_norm, const RoundedPoint& reference, float product,
                             bool positive) const {
    const float sign = positive ? 1 : -1;
    const float sq_dist =
        (anchor_sq_norm + reference.sq_norm) * (1 + sign * sum_error) - 2 * product;
    return sign * rough_sqrt(max(sq_dist, 0.0F)) + reference.error_bound;
  }

  // A whole warp calls this.
  LOSSOPS_INLINE float measure(int64_t anchor, int reference) const {
    constexpr int kInFlight = 2;
    Array<double, 1> sum{};
    for (int64_t column = threadIdx.x % kWarp * kVec4; column < anchor_points.matrix.columns();
         column += kInFlight * kWarp * kVec4) {
      Array<Vec4<float>, kInFlight> lefts;
      Array<Vec4<float>, kInFlight> rights;
      LOSSOPS_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        lefts[i] = anchor_points.fetch(anchor, column + i * kWarp * kVec4);
        rights[i] = reference_points.fetch(reference, column + i * kWarp * kVec4);
      }
      float run = 0;
      LOSSOPS_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        const Vec4<float> left = anchor_points.widen(lefts[i]);
        const Vec4<float> right = reference_points.widen(rights[i]);
        LOSSOPS_UNROLL
        for (int j = 0; j < kVec4; ++j) {
          run = SqDistTerm::add(run, left[j], right[j], 0.0F);
        }
      }
      sum[0] += run;
    }
    const auto total = static_cast<float>(cuda::ThreadGroup(kWarp).total(sum)[0]);
    return tile.batch.sq_dist(anchor, reference, total);
  }

  // The error is within two units in the last place.
  static LOSSOPS_INLINE float rough_sqrt(float x) {
    float root;
    asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(root) : "f"(x));
    return root;
  }
};

// Sums of squares and products of such points cannot overflow.
LOSSOPS_INLINE bool is_in_range(const RoundedPoint& point) { return point.sq_norm < 0x1p120F; }

// Runs one warp's search. Thread t of the block has looked at references t, t + kThreads and so on,
// and `thread_best` has the best bound among each thread's. Returns false if there are more than
// `max_candidates`.
template <bool kAlignedF32>
LOSSOPS_INLINE bool search(const PrefilterArgs<kAlignedF32>& args, int64_t row, bool positive,
                           const Candidate<float>* thread_best, Candidate<float>& best) {
  const int lane = threadIdx.x % kWarp;
  const int64_t anchor = args.tile.first + row;
  const RoundedPoint own = args.anchors[anchor];
  const int self_index = args.tile.batch.self_index_of(anchor);
  const auto references = static_cast<int>(args.reference_points.matrix.rows());
  const Role wanted = positive ? Role::positive : Role::negative;
  const float sign = positive ? 1 : -1;

  Candidate<float> best_bound = Candidate<float>::none();
  for (int thread = lane; thread < kThreads; thread += kWarp) {
    best_bound.consider(thread_best[thread]);
  }
  best = best_in_warp(best_bound);
  if (!best.exists()) {
    return true;
  }
  const int measured_first = best.index;
  best.value = sign * args.measure(anchor, best.index);
  const auto could_win = [&](const Candidate<float>& bound) {
    return Candidate<float>{bound.value + own.error_bound, bound.index}.beats(
        {sign * sqrt(abs(best.value)), best.index});
  };

  int max_candidates = args.max_candidates;
  for (int base = 0; base < kThreads; base += kWarp) {
    for (unsigned threads = __ballot_sync(kEveryLane, could_win(thread_best[base + lane]));
         threads != 0; threads &= threads - 1) {
      for (int first = base + __ffs(threads) - 1; first < references; first += kWarp * kThreads) {
        Candidate<float> bound = Candidate<float>::none();
        if (const int index = first + lane * kThreads; index < references) {
          const RoundedPoint other = args.references[index];
          const float product = args.tile.sq_dists.row(row)[index];
          if (Batch::role_of(other.label == own.label, index == self_index) == wanted &&
              index != measured_first) {
            bound = {args.bound(own.sq_norm, other, product, positive), index};
            // No distance is below 0, so of many duplicates only the first need be measured.
            bound.value = positive ? bound.value : min(bound.value, -own.error_bound);
          }
        }
        while (const unsigned lanes = __ballot_sync(kEveryLane, could_win(bound))) {
          if (--max_candidates < 0) {
            return false;
          }
          const int next = __ffs(lanes) - 1;
          const int index = first + next * kThreads;
          best.consider({sign * args.measure(anchor, index), index});
          bound = lane == next ? Candidate<float>::none() : bound;
        }
      }
    }
  }
  return true;
}

// Each thread has its best positive, and its best negative.
using ThreadBest = Candidate<float>[2][kThreads];

// Finds this thread's best bounds for the block's anchors, and returns whether its references are
// in range. This is what reads the products, so it keeps many loads in flight and few registers
// otherwise.
template <bool kAlignedF32>
LOSSOPS_INLINE bool find_thread_best(const PrefilterArgs<kAlignedF32>& args, int64_t first_row,
                                     ThreadBest* thread_best) {
  constexpr int kInFlight = 3;
  const Tile<float>& tile = args.tile;
  const auto references = static_cast<int>(args.reference_points.matrix.rows());
  const int first_self_index = tile.batch.self_index_of(tile.first + first_row);
  Array<int64_t, kPrefilterRows> labels;
  Array<float, kPrefilterRows> sq_norms;
  Array<Candidate<float>, kPrefilterRows> nearest;
  LOSSOPS_UNROLL
  for (int i = 0; i < kPrefilterRows; ++i) {
    const RoundedPoint own = args.anchors[tile.first + min(first_row + i, tile.rows - 1)];
    labels[i] = own.label;
    sq_norms[i] = own.sq_norm;
    thread_best[i][0][threadIdx.x] = nearest[i] = Candidate<float>::none();
  }
  bool in_range = true;
  const auto scan = [&]<int kIterations>(int base) {
    Array<Array<float, kPrefilterRows>, kIterations> products;
    Array<RoundedPoint, kIterations> others;
    LOSSOPS_UNROLL
    for (int i = 0; i < kPrefilterRows; ++i) {
      const float* row = tile.sq_dists.row(min(first_row + i, tile.rows - 1)) + base;
      LOSSOPS_UNROLL
      for (int iteration = 0; iteration < kIterations; ++iteration) {
        products[iteration][i] = __ldcs(row + iteration * kThreads);
      }
    }
    LOSSOPS_UNROLL
    for (int iteration = 0; iteration < kIterations; ++iteration) {
      others[iteration] = args.references[base + iteration * kThreads];
    }
    LOSSOPS_UNROLL
    for (int iteration = 0; iteration < kIterations; ++iteration) {
      const int index = base + iteration * kThreads;
      const RoundedPoint& other = others[iteration];
      in_range &= is_in_range(other);
      bool has_positive = false;
      LOSSOPS_UNROLL
      for (int i = 0; i < kPrefilterRows; ++i) {
        const float bound = args.bound(sq_norms[i], other, products[iteration][i], false);
        const bool negative = other.label != labels[i];
        const bool is_best = negative & (bound > nearest[i].value);
        nearest[i] = {is_best ? bound : nearest[i].value, is_best ? index : nearest[i].index};
        has_positive |= !negative;
      }
      if (has_positive) {
        LOSSOPS_UNROLL
        for (int i = 0; i < kPrefilterRows; ++i) {
          if (other.label == labels[i] && (first_self_index < 0 || index != first_self_index + i)) {
            thread_best[i][0][threadIdx.x].consider_later(
                {args.bound(sq_norms[i], other, products[iteration][i], true), index});
          }
        }
      }
    }
  };
  int base = threadIdx.x;
  LOSSOPS_NO_UNROLL
  for (; base + (kInFlight - 1) * kThreads < references; base += kInFlight * kThreads) {
    scan.template operator()<kInFlight>(base);
  }
  LOSSOPS_NO_UNROLL
  for (; base < references; base += kThreads) {
    scan.template operator()<1>(base);
  }
  LOSSOPS_UNROLL
  for (int i = 0; i < kPrefilterRows; ++i) {
    thread_best[i][1][threadIdx.x] = nearest[i];
  }
  return in_range;
}

template <bool kAlignedF32>
__global__ void __launch_bounds__(kThreads, 4)
    prefilter_kernel(const __grid_constant__ PrefilterArgs<kAlignedF32> args) {
  __shared__ ThreadBest thread_best[kPrefilterRows];
  __shared__ Candidate<float> winners[kPrefilterRows][2];
  __shared__ bool decided[kPrefilterRows][2];
  const Tile<float>& tile = args.tile;
  const int64_t first_row = int64_t{blockIdx.x} * kPrefilterRows;
  const bool in_range = __syncthreads_and(find_thread_best(args, first_row, thread_best));

  const int anchor_in_block = threadIdx.x / kWarp / 2;
  const int kind = threadIdx.x / kWarp % 2;
  const int64_t row = first_row + anchor_in_block;
  if (row < tile.rows) {
    Candidate<float> best = Candidate<float>::none();
    const bool found = in_range && is_in_range(args.anchors[tile.first + row]) &&
                       search(args, row, kind == 0, thread_best[anchor_in_block][kind], best);
    if (threadIdx.x % kWarp == 0) {
      winners[anchor_in_block][kind] = {abs(best.value), best.index};
      decided[anchor_in_block][kind] = found;
    }
  }
  __syncthreads();
  if (row < tile.rows && threadIdx.x % (2 * kWarp) == 0) {
    const bool done = decided[anchor_in_block][0] && decided[anchor_in_block][1];
    tile.pending[row] = done ? 0 : 1;
    if (done) {
      record_hardest<Block<float>>(
          tile, row, {winners[anchor_in_block][0], winners[anchor_in_block][1], {}, false});
    }
  }
}

}  // namespace lossops::mining
