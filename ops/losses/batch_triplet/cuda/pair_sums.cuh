// PairSums, laid out like a matrix product: a block takes 64 x 64 sums and a thread 4 x 4, while
// slices of both factors pass through shared memory.
#pragma once

#include "ops/losses/batch_triplet/cuda/quads.cuh"

namespace lossops::mining {

inline constexpr int kSliceDepth = 16;
// Sums are taken in two levels, or a deep one would lose digits.
inline constexpr int kSlicesInRun = 16;

// Padded against bank conflicts.
template <class Real>
using Slice = Quad<Real>[kSliceDepth][kPatch / kQuad + 1];

// Brings a factor's slices into shared memory, a quad a thread, along whichever dimension is
// contiguous.
template <class Real>
struct Factor {
  bool across;  // quads run across the patch, and not in depth
  Quads<Real> quads;

  explicit Factor(const Matrix& matrix)
      : across(matrix.step != matrix.bytes && matrix.stride < matrix.step),
        quads(across ? matrix.transposed() : matrix) {}

  LOSSOPS_INLINE Quad<Real> fetch(int64_t first, int64_t depth) const {
    return quads.fetch((across ? depth : first) + line(),
                       (across ? first : depth) + place() * kQuad);
  }

  LOSSOPS_INLINE void stage(const Quad<Real>& quad, Slice<Real>& slice) const {
    if (across) {
      slice[line()][place()] = quad;
      return;
    }
    LOSSOPS_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      slice[place() * kQuad + i][line() / kQuad][line() % kQuad] = quad[i];
    }
  }

 private:
  static constexpr int kAcross = kPatch / kQuad;
  static constexpr int kDeep = kSliceDepth / kQuad;

  LOSSOPS_INLINE int line() const { return across ? threadIdx.x / kAcross : threadIdx.x / kDeep; }
  LOSSOPS_INLINE int place() const { return across ? threadIdx.x % kAcross : threadIdx.x % kDeep; }
};

template <class Real>
struct PairLaunch {
  PairSums<Real> sums;
  Factor<Real> left;
  Factor<Real> right;
  Quads<Real> own;
  unsigned patches;
  int64_t plane_depth;
};

template <class Term, class Real>
LOSSOPS_INLINE Quad<Real> coordinates(Quad<Real> quad) {
  if constexpr (Term::kPulls) {
    LOSSOPS_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      quad[i] = Term::template tamed<Real>(quad[i]);
    }
  }
  return quad;
}

template <class Real, class Term>
__global__ void __launch_bounds__(kThreads, sizeof(Real) == 4 ? 2 : 1)
    pair_sums_kernel(const __grid_constant__ PairLaunch<Real> work) {
  __shared__ Slice<Real> lefts[2];
  __shared__ Slice<Real> rights[2];
  const PairSums<Real>& sums = work.sums;
  const unsigned plane = blockIdx.x / work.patches;
  const auto corner = corner_of(blockIdx.x % work.patches, sums.left.rows, sums.symmetric);
  const int64_t first_row = corner[0];
  const int64_t first_column = corner[1];
  if (sums.pending != nullptr) {
    const int64_t asked = first_row + threadIdx.x % kPatch;
    if (!__syncthreads_or(asked < sums.left.rows && sums.pending[asked] != 0)) {
      return;
    }
  }

  // A warp takes 4 x 8 threads' sums, so that it reads little from either slice.
  const int warp = threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
  const int y = warp / 2 * 4 + lane / 8;
  const int x = warp % 2 * 8 + lane % 8;
  const int64_t row = first_row + y * kQuad;
  const int64_t column = first_column + x * kQuad;
  Values<Quad<Real>, kQuad> own{};
  if constexpr (Term::kPulls) {
    LOSSOPS_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      own[i] = coordinates<Term>(work.own.read(row + i, column));
    }
  }

  int64_t depth = plane * work.plane_depth;
  const int64_t end = smaller(depth + work.plane_depth, sums.left.columns);
  Quad<Real> next_left = work.left.fetch(first_row, depth);
  Quad<Real> next_right = work.right.fetch(first_column, depth);
  Values<Quad<Real>, kQuad> totals{};
  while (depth < end) {
    Values<Quad<Real>, kQuad> run{};
    LOSSOPS_NO_UNROLL
    for (int turn = 0; turn < kSlicesInRun && depth < end; ++turn) {
      Slice<Real>& left = lefts[turn % 2];
      Slice<Real>& right = rights[turn % 2];
      const Quad<Real> staged = work.left.quads.widen(next_left);
      work.left.stage(staged, left);
      work.right.stage(coordinates<Term>(work.right.quads.widen(next_right)), right);
      depth += kSliceDepth;
      if (depth < end) {
        next_left = work.left.fetch(first_row, depth);
        next_right = work.right.fetch(first_column, depth);
      }
      if constexpr (Term::kPulls) {
        // Few pairs pull in "semihard", or late in training.
        if (!__syncthreads_or(staged[0] != 0 || staged[1] != 0 || staged[2] != 0 ||
                              staged[3] != 0)) {
          continue;
        }
      } else {
        __syncthreads();
      }
      LOSSOPS_UNROLL
      for (int k = 0; k < kSliceDepth; ++k) {
        const Quad<Real> a = left[k][y];
        const Quad<Real> b = right[k][x];
        LOSSOPS_UNROLL
        for (int i = 0; i < kQuad * kQuad; ++i) {
          Real& sum = run[i / kQuad][i % kQuad];
          sum = Term::add(sum, a[i / kQuad], b[i % kQuad], own[i / kQuad][i % kQuad]);
        }
      }
    }
    LOSSOPS_UNROLL
    for (int i = 0; i < kQuad * kQuad; ++i) {
      totals[i / kQuad][i % kQuad] += run[i / kQuad][i % kQuad];
    }
  }

  const auto write = [&](int64_t at_row, int64_t at_column, Quad<Real> quad) {
    if (at_row < sums.left.rows && at_column < sums.right.rows) {
      auto* at =
          reinterpret_cast<Quad<Real>*>(sums.out.row(at_row) + plane * sums.out.gap + at_column);
      if (sums.adds) {
        const Quad<Real> earlier = *at;
        LOSSOPS_UNROLL
        for (int i = 0; i < kQuad; ++i) {
          quad[i] += earlier[i];
        }
      }
      *at = quad;
    }
  };
  LOSSOPS_UNROLL
  for (int i = 0; i < kQuad; ++i) {
    write(row + i, column, totals[i]);
    if (!Term::kPulls && sums.symmetric && first_row != first_column) {
      write(column + i, row, {{totals[0][i], totals[1][i], totals[2][i], totals[3][i]}});
    }
  }
}

template <class Term, class Real>
void sum_pairs(const PairSums<Real>& sums) {
  const int64_t patches = patches_of(sums.left.rows, sums.right.rows, sums.symmetric);
  const int64_t plane_depth = ceil_div<int64_t>(sums.left.columns, sums.out.count);
  launch(pair_sums_kernel<Real, Term>, patches * sums.out.count, kThreads,
         PairLaunch<Real>{sums, Factor<Real>(sums.left), Factor<Real>(sums.right),
                          Quads<Real>(sums.own), static_cast<unsigned>(patches),
                          round_up<int64_t>(plane_depth, kSliceDepth)});
}

// The number that leaves the busiest multiprocessor the least to do.
inline int best_planes(int64_t patches, int64_t depth) {
  constexpr int kMostPlanes = 64;
  constexpr int kSlicesToStart = 2;  // what a block costs besides its slices
  const int64_t slices = ceil_div<int64_t>(depth, kSliceDepth);
  const int64_t multiprocessors = cuda::multiprocessors();
  const auto time_with = [&](int64_t planes) {
    return ceil_div(patches * planes, multiprocessors) *
           (ceil_div(slices, planes) + kSlicesToStart);
  };
  int best = 1;
  for (int planes = 2; planes <= kMostPlanes && patches * planes <= 4 * multiprocessors; ++planes) {
    best = time_with(planes) < time_with(best) ? planes : best;
  }
  return best;
}

}  // namespace lossops::mining
