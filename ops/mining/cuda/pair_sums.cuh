// PairSums, laid out like a matrix product: a block takes 64 x 64 sums and a thread 4 x 4, while
// slices of both factors pass through shared memory.
#pragma once

#include "ops/mining/cuda/vec4.cuh"

namespace lossops::mining {

inline constexpr int kSliceDepth = 16;
// Sums are taken in two levels, or a deep one would lose digits.
inline constexpr int kSlicesInRun = 16;

// A slice is padded against bank conflicts.
template <class Real>
using Slice = Vec4<Real>[kSliceDepth][kBlockTile / kVec4 + 1];

// A factor is read along whichever dimension is contiguous: across the block tile, or in depth.
inline bool is_column_major(const Matrix& factor) {
  return factor.strides[1] != factor.bytes && factor.strides[0] < factor.strides[1];
}

inline Matrix as_stored(const Matrix& factor) {
  return is_column_major(factor) ? transposed(factor) : factor;
}

template <class Real, bool kAlignedF32>
struct Factor {
  bool transposed_in_memory;
  Vec4Matrix<Real, kAlignedF32> vectors;
  int64_t slice_bytes;

  explicit Factor(const Matrix& matrix)
      : transposed_in_memory(is_column_major(matrix)),
        vectors(as_stored(matrix)),
        slice_bytes(kSliceDepth * matrix.strides[1]) {}
};

// Brings a thread's Vec4 of one slice after another into shared memory, always loading one ahead.
template <class Real, bool kAlignedF32>
class TileLoader {
 public:
  LOSSOPS_INLINE TileLoader(const Factor<Real, kAlignedF32>& factor, int64_t first, int64_t depth)
      : factor_(factor) {
    const bool transposed_in_memory = factor.transposed_in_memory;
    const Matrix& matrix = factor.vectors.matrix;
    const int line = transposed_in_memory ? threadIdx.x / (kBlockTile / kVec4)
                                          : threadIdx.x / (kSliceDepth / kVec4);
    const int position = threadIdx.x * kVec4 % (transposed_in_memory ? kBlockTile : kSliceDepth);
    const int64_t row = (transposed_in_memory ? depth : first) + line;
    const int64_t column = (transposed_in_memory ? first : depth) + position;
    at_ = matrix.address(row, column);
    offset_ = transposed_in_memory ? line * kPitch + position : position * kPitch + line;
    width_ = static_cast<int>(min<int64_t>(
        transposed_in_memory ? matrix.columns() - column : matrix.rows() - row, kVec4));
    depth_left_ = transposed_in_memory ? matrix.rows() - row : matrix.columns() - column;
    fetch();
  }

  LOSSOPS_INLINE Vec4<Real> vec() const { return factor_.vectors.widen(next_); }

  LOSSOPS_INLINE void stage(const Vec4<Real>& vec, Slice<Real>& slice) const {
    Real* at = reinterpret_cast<Real*>(slice) + offset_;
    if (factor_.transposed_in_memory) {
      *reinterpret_cast<Vec4<Real>*>(at) = vec;
      return;
    }
    LOSSOPS_UNROLL
    for (int i = 0; i < kVec4; ++i) {
      at[i * kPitch] = vec[i];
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
    const auto deep = static_cast<int>(min<int64_t>(depth_left_, kVec4));
    const int count = factor_.transposed_in_memory ? width_ : deep;
    next_ = factor_.vectors.fetch_some(at_, width_ > 0 && deep > 0 ? count : 0);
  }

  const Factor<Real, kAlignedF32>& factor_;
  const char* at_;
  int offset_;  // This is the thread's offset in a slice.
  // These say how much of the factor there is from the Vec4's first element on.
  int width_;
  int64_t depth_left_;
  Vec4<Real> next_;
};

template <class Real, bool kAlignedF32>
struct PairSumsArgs {
  PairSums<Real> sums;
  Factor<Real, kAlignedF32> left;
  Factor<Real, kAlignedF32> right;
  Vec4Matrix<Real, kAlignedF32> own;
  unsigned block_tiles;
  int64_t columns_covered;  // Those block tiles cover this many columns.
  int64_t split_depth;
};

template <class Term, class Real>
LOSSOPS_INLINE Vec4<Real> coordinates(Vec4<Real> vec) {
  if constexpr (Term::kIsPairGrad) {
    LOSSOPS_UNROLL
    for (int i = 0; i < kVec4; ++i) {
      vec[i] = Term::template finite_or_zero<Real>(vec[i]);
    }
  }
  return vec;
}

template <class Term, class Real, bool kAlignedF32>
LOSSOPS_INLINE void sum_block_tile(const PairSumsArgs<Real, kAlignedF32>& args, int64_t first_row,
                                   int64_t first_column, unsigned split) {
  __shared__ Slice<Real> lefts[2];
  __shared__ Slice<Real> rights[2];
  const PairSums<Real>& sums = args.sums;
  // A warp takes 4 x 8 threads' sums. Shared memory serves a Vec4 at twice the rate if lanes one or
  // two apart read the same.
  const int warp = threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
  const int y = warp / 2 * 4 + lane / 16 * 2 + lane % 2;
  const int x = warp % 2 * 8 + lane / 2 % 8;
  const int64_t row = first_row + y * kVec4;
  const int64_t column = first_column + x * kVec4;
  Array<Vec4<Real>, kVec4> own{};
  if constexpr (Term::kIsPairGrad) {
    LOSSOPS_UNROLL
    for (int i = 0; i < kVec4; ++i) {
      own[i] = coordinates<Term>(args.own.read(row + i, column));
    }
  }

  const int64_t depth = split * args.split_depth;
  int slices = static_cast<int>(
      ceil_div<int64_t>(min(args.split_depth, sums.left.columns() - depth), kSliceDepth));
  TileLoader<Real, kAlignedF32> left_loader(args.left, first_row, depth);
  TileLoader<Real, kAlignedF32> right_loader(args.right, first_column, depth);
  Array<Vec4<Real>, kVec4> totals{};
  while (slices > 0) {
    Array<Vec4<Real>, kVec4> run{};
    LOSSOPS_NO_UNROLL
    for (int iteration = 0; iteration < kSlicesInRun && slices > 0; ++iteration) {
      Slice<Real>& left = lefts[iteration % 2];
      Slice<Real>& right = rights[iteration % 2];
      const Vec4<Real> staged = left_loader.vec();
      left_loader.stage(staged, left);
      right_loader.stage(coordinates<Term>(right_loader.vec()), right);
      if (--slices > 0) {
        left_loader.advance();
        right_loader.advance();
      }
      if constexpr (Term::kIsPairGrad) {
        // Few pairs have a gradient in "semihard", or late in training.
        if (!__syncthreads_or(staged[0] != 0 || staged[1] != 0 || staged[2] != 0 ||
                              staged[3] != 0)) {
          continue;
        }
      } else {
        __syncthreads();
      }
      LOSSOPS_UNROLL
      for (int k = 0; k < kSliceDepth; ++k) {
        const Vec4<Real> a = left[k][y];
        const Vec4<Real> b = right[k][x];
        LOSSOPS_UNROLL
        for (int i = 0; i < kVec4 * kVec4; ++i) {
          Real& sum = run[i / kVec4][i % kVec4];
          sum = Term::add(sum, a[i / kVec4], b[i % kVec4], own[i / kVec4][i % kVec4]);
        }
      }
    }
    LOSSOPS_UNROLL
    for (int i = 0; i < kVec4 * kVec4; ++i) {
      totals[i / kVec4][i % kVec4] += run[i / kVec4][i % kVec4];
    }
  }

  const auto write = [&](int64_t at_row, int64_t at_column, Vec4<Real> vec) {
    if (at_row < sums.left.rows() && at_column < sums.right.rows()) {
      auto* at =
          reinterpret_cast<Vec4<Real>*>(sums.out.row(at_row) + split * sums.out.gap + at_column);
      if (sums.adds) {
        const Vec4<Real> earlier = *at;
        LOSSOPS_UNROLL
        for (int i = 0; i < kVec4; ++i) {
          vec[i] += earlier[i];
        }
      }
      *at = vec;
    }
  };
  LOSSOPS_UNROLL
  for (int i = 0; i < kVec4; ++i) {
    write(row + i, column, totals[i]);
    if (!Term::kIsPairGrad && sums.symmetric && first_row != first_column) {
      write(column + i, row, {{totals[0][i], totals[1][i], totals[2][i], totals[3][i]}});
    }
  }
}

template <class Real, bool kAlignedF32, class Term>
__global__ void __launch_bounds__(kThreads, sizeof(Real) == 4 ? 2 : 1)
    pair_sums_kernel(const __grid_constant__ PairSumsArgs<Real, kAlignedF32> args) {
  const PairSums<Real>& sums = args.sums;
  const auto corner = corner_of(blockIdx.x % args.block_tiles, sums.left.rows(), sums.symmetric);
  if (!Term::kIsPairGrad && sums.pending != nullptr) {
    const int64_t asked = corner[0] + threadIdx.x % kBlockTile;
    if (!__syncthreads_or(asked < sums.left.rows() && sums.pending[asked] != 0)) {
      return;
    }
  }
  LOSSOPS_NO_UNROLL
  for (int64_t column = corner[1]; column < sums.right.rows(); column += args.columns_covered) {
    sum_block_tile<Term>(args, corner[0], column, blockIdx.x / args.block_tiles);
    __syncthreads();
  }
}

template <class Term, class Real>
void sum_pairs(const PairSums<Real>& sums) {
  // A launch for pending pairs usually finds none, so it gets a small grid whose blocks loop.
  constexpr int64_t kColumnsIfPending = 32 * kBlockTile;
  const int64_t columns =
      sums.pending == nullptr ? sums.right.rows() : min(sums.right.rows(), kColumnsIfPending);
  const int64_t block_tiles = block_tiles_of(sums.left.rows(), columns, sums.symmetric);
  const int64_t split_depth = ceil_div<int64_t>(sums.left.columns(), sums.out.count);
  with_alignment<Real>(
      {as_stored(sums.left), as_stored(sums.right), sums.own}, [&](auto aligned_f32) {
        constexpr bool kAlignedF32 = decltype(aligned_f32)::value;
        cuda::launch(
            pair_sums_kernel<Real, kAlignedF32, Term>, block_tiles * sums.out.count, kThreads,
            PairSumsArgs<Real, kAlignedF32>{
                sums, Factor<Real, kAlignedF32>(sums.left), Factor<Real, kAlignedF32>(sums.right),
                Vec4Matrix<Real, kAlignedF32>(sums.own), static_cast<unsigned>(block_tiles),
                round_up<int64_t>(columns, kBlockTile),
                round_up<int64_t>(split_depth, kSliceDepth)});
      });
}

// Returns the number of splits that leaves the busiest SM the least to do.
inline int best_splits(int64_t block_tiles, int64_t depth) {
  constexpr int kMaxSplits = 64;
  constexpr int kSlicesToStart = 2;  // Starting a block costs as much as this many slices.
  const int64_t slices = ceil_div<int64_t>(depth, kSliceDepth);
  const int64_t multiprocessors = cuda::multiprocessors();
  const auto time_with = [&](int64_t splits) {
    return ceil_div(block_tiles * splits, multiprocessors) *
           (ceil_div(slices, splits) + kSlicesToStart);
  };
  int best = 1;
  for (int splits = 2; splits <= kMaxSplits && block_tiles * splits <= 4 * multiprocessors;
       ++splits) {
    best = time_with(splits) < time_with(best) ? splits : best;
  }
  return best;
}

}  // namespace lossops::mining
