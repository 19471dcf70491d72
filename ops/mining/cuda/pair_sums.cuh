// PairSums, laid out like a matrix product: a block takes 64 x 64 sums and a thread 4 x 4, while
// slices of both factors pass through shared memory.
#pragma once

#include "ops/mining/cuda/quads.cuh"

namespace lossops::mining {

inline constexpr int kSliceDepth = 16;
// Sums are taken in two levels, or a deep one would lose digits.
inline constexpr int kSlicesInRun = 16;

// Padded against bank conflicts.
template <class Real>
using Slice = Quad<Real>[kSliceDepth][kPatch / kQuad + 1];

// A factor is read along whichever dimension is contiguous: across the patch, or in depth.
inline bool lies_across(const Matrix& factor) {
  return factor.step != factor.bytes && factor.stride < factor.step;
}

inline Matrix as_stored(const Matrix& factor) {
  return lies_across(factor) ? factor.transposed() : factor;
}

template <class Real, bool kPlain>
struct Factor {
  bool across;
  Quads<Real, kPlain> quads;
  int64_t slice_bytes;

  explicit Factor(const Matrix& matrix)
      : across(lies_across(matrix)),
        quads(as_stored(matrix)),
        slice_bytes(kSliceDepth * matrix.step) {}
};

// Brings a thread's quad of one slice after another into shared memory, always loading one ahead.
template <class Real, bool kPlain>
class Feed {
 public:
  LOSSOPS_INLINE Feed(const Factor<Real, kPlain>& factor, int64_t first, int64_t depth)
      : factor_(factor) {
    const bool across = factor.across;
    const Matrix& matrix = factor.quads.matrix;
    const int line = across ? threadIdx.x / (kPatch / kQuad) : threadIdx.x / (kSliceDepth / kQuad);
    const int place = threadIdx.x * kQuad % (across ? kPatch : kSliceDepth);
    const int64_t row = (across ? depth : first) + line;
    const int64_t column = (across ? first : depth) + place;
    at_ = matrix.at(row, column);
    offset_ = across ? line * kPitch + place : place * kPitch + line;
    width_ = static_cast<int>(
        smaller<int64_t>(across ? matrix.columns - column : matrix.rows - row, kQuad));
    depth_left_ = across ? matrix.rows - row : matrix.columns - column;
    fetch();
  }

  LOSSOPS_INLINE Quad<Real> quad() const { return factor_.quads.widen(next_); }

  LOSSOPS_INLINE void stage(const Quad<Real>& quad, Slice<Real>& slice) const {
    Real* at = reinterpret_cast<Real*>(slice) + offset_;
    if (factor_.across) {
      *reinterpret_cast<Quad<Real>*>(at) = quad;
      return;
    }
    LOSSOPS_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      at[i * kPitch] = quad[i];
    }
  }

  LOSSOPS_INLINE void advance() {
    at_ += factor_.slice_bytes;
    depth_left_ -= kSliceDepth;
    fetch();
  }

 private:
  static constexpr int kPitch = sizeof(Slice<Real>) / sizeof(Real) / kSliceDepth;

  LOSSOPS_INLINE void fetch() {
    const auto deep = static_cast<int>(smaller<int64_t>(depth_left_, kQuad));
    const int count = factor_.across ? width_ : deep;
    next_ = factor_.quads.fetch_some(at_, width_ > 0 && deep > 0 ? count : 0);
  }

  const Factor<Real, kPlain>& factor_;
  const char* at_;
  int offset_;  // in a slice
  // How much of the factor there is from the quad's first element on.
  int width_;
  int64_t depth_left_;
  Quad<Real> next_;
};

template <class Real, bool kPlain>
struct PairLaunch {
  PairSums<Real> sums;
  Factor<Real, kPlain> left;
  Factor<Real, kPlain> right;
  Quads<Real, kPlain> own;
  unsigned patches;
  int64_t columns_covered;  // by those patches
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

template <class Term, class Real, bool kPlain>
LOSSOPS_INLINE void sum_patch(const PairLaunch<Real, kPlain>& work, int64_t first_row,
                              int64_t first_column, unsigned plane) {
  __shared__ Slice<Real> lefts[2];
  __shared__ Slice<Real> rights[2];
  const PairSums<Real>& sums = work.sums;
  // A warp takes 4 x 8 threads' sums. Shared memory serves a quad at twice the rate if lanes one or
  // two apart read the same.
  const int warp = threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
  const int y = warp / 2 * 4 + lane / 16 * 2 + lane % 2;
  const int x = warp % 2 * 8 + lane / 2 % 8;
  const int64_t row = first_row + y * kQuad;
  const int64_t column = first_column + x * kQuad;
  Values<Quad<Real>, kQuad> own{};
  if constexpr (Term::kPulls) {
    LOSSOPS_UNROLL
    for (int i = 0; i < kQuad; ++i) {
      own[i] = coordinates<Term>(work.own.read(row + i, column));
    }
  }

  const int64_t depth = plane * work.plane_depth;
  int slices = static_cast<int>(
      ceil_div<int64_t>(smaller(work.plane_depth, sums.left.columns - depth), kSliceDepth));
  Feed<Real, kPlain> left_feed(work.left, first_row, depth);
  Feed<Real, kPlain> right_feed(work.right, first_column, depth);
  Values<Quad<Real>, kQuad> totals{};
  while (slices > 0) {
    Values<Quad<Real>, kQuad> run{};
    LOSSOPS_NO_UNROLL
    for (int turn = 0; turn < kSlicesInRun && slices > 0; ++turn) {
      Slice<Real>& left = lefts[turn % 2];
      Slice<Real>& right = rights[turn % 2];
      const Quad<Real> staged = left_feed.quad();
      left_feed.stage(staged, left);
      right_feed.stage(coordinates<Term>(right_feed.quad()), right);
      if (--slices > 0) {
        left_feed.advance();
        right_feed.advance();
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

template <class Real, bool kPlain, class Term>
__global__ void __launch_bounds__(kThreads, sizeof(Real) == 4 ? 2 : 1)
    pair_sums_kernel(const __grid_constant__ PairLaunch<Real, kPlain> work) {
  const PairSums<Real>& sums = work.sums;
  const auto corner = corner_of(blockIdx.x % work.patches, sums.left.rows, sums.symmetric);
  if (!Term::kPulls && sums.pending != nullptr) {
    const int64_t asked = corner[0] + threadIdx.x % kPatch;
    if (!__syncthreads_or(asked < sums.left.rows && sums.pending[asked] != 0)) {
      return;
    }
  }
  LOSSOPS_NO_UNROLL
  for (int64_t column = corner[1]; column < sums.right.rows; column += work.columns_covered) {
    sum_patch<Term>(work, corner[0], column, blockIdx.x / work.patches);
    __syncthreads();
  }
}

template <class Term, class Real>
void sum_pairs(const PairSums<Real>& sums) {
  // Usually nothing is pending, and then a block for each patch would take long to find that out.
  constexpr int64_t kColumnsIfPending = 32 * kPatch;
  const int64_t columns =
      sums.pending == nullptr ? sums.right.rows : smaller(sums.right.rows, kColumnsIfPending);
  const int64_t patches = patches_of(sums.left.rows, columns, sums.symmetric);
  const int64_t plane_depth = ceil_div<int64_t>(sums.left.columns, sums.out.count);
  with_plainness<Real>({as_stored(sums.left), as_stored(sums.right), sums.own}, [&](auto plain) {
    constexpr bool kPlain = decltype(plain)::value;
    launch(pair_sums_kernel<Real, kPlain, Term>, patches * sums.out.count, kThreads,
           PairLaunch<Real, kPlain>{
               sums, Factor<Real, kPlain>(sums.left), Factor<Real, kPlain>(sums.right),
               Quads<Real, kPlain>(sums.own), static_cast<unsigned>(patches),
               round_up<int64_t>(columns, kPatch), round_up<int64_t>(plane_depth, kSliceDepth)});
  });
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
