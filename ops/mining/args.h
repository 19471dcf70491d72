// What the mining kernels are told, and which there are. passes.h says in what order they run.
#pragma once

#include "ops/kernel/args.h"
#include "ops/mining/formula.h"

namespace lossops::mining {

enum class Mining : uint8_t { hard, semihard, all };

// Of any floating type and any strides.
struct Matrix {
  char* data = nullptr;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;      // between rows, in bytes
  int64_t col_stride = 4;  // between columns, in bytes
  Type type = Type::f32;
  uint8_t bytes = 4;

  [[nodiscard]] LOSSOPS_ANYWHERE char* at(int64_t row, int64_t column) const {
    return data + row * stride + column * col_stride;
  }

  [[nodiscard]] LOSSOPS_ANYWHERE Matrix transposed() const {
    return {data, columns, rows, col_stride, stride, type, bytes};
  }

  [[nodiscard]] LOSSOPS_ANYWHERE Matrix slice(int64_t first, int64_t count) const {
    return {at(first, 0), count, columns, stride, col_stride, type, bytes};
  }
};

// Rows of scratch are padded to a multiple of this, the most lanes that a vector has.
inline constexpr int64_t kPadding = 16;

// A matrix of sums in scratch. Where it is too small to occupy a GPU, each sum is split into parts,
// which lie in planes of their own until they are read.
template <class Real>
struct SplitK {
  Real* data = nullptr;
  int64_t pitch = 0;  // between rows, in elements
  int64_t gap = 0;    // between planes
  int count = 0;

  [[nodiscard]] LOSSOPS_ANYWHERE Real* row(int64_t index) const { return data + index * pitch; }

  [[nodiscard]] LOSSOPS_INLINE Real sum(int64_t index, int64_t column) const {
    if (count == 1) {
      return row(index)[column];
    }
    constexpr int kInFlight = 8;
    const Real* at = row(index) + column;
    Real total = 0;
    LOSSOPS_NO_UNROLL
    for (int left = count; left > 0; left -= kInFlight, at += kInFlight * gap) {
      Real run = 0;
      LOSSOPS_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        run += i < left ? at[i * gap] : 0;
      }
      total += run;
    }
    return total;
  }
};

// The anchors, or the references that their positives and negatives come from.
struct PointSet {
  Matrix input;
  Matrix points;  // what distances are taken between: the input or, for cosine, its unit vectors
  const int64_t* labels = nullptr;
  double* lengths = nullptr;  // of the input's rows; null unless for cosine

  [[nodiscard]] LOSSOPS_INLINE bool is_zero(int64_t row) const {
    return lengths != nullptr && lengths[row] == 0;
  }
};

enum class Role : uint8_t { positive, negative, itself };

struct Batch {
  PointSet anchors;
  PointSet references;
  int64_t offset;  // of the anchors among the references; negative if they are not there
  Distance distance;
  Cost cost;

  // The reference that is the anchor itself, if any.
  [[nodiscard]] LOSSOPS_INLINE int self_index_of(int64_t anchor) const {
    return offset < 0 ? -1 : static_cast<int>(offset + anchor);
  }

  [[nodiscard]] static LOSSOPS_INLINE Role role_of(bool same_label, bool is_self) {
    if (!same_label) {
      return Role::negative;
    }
    return is_self ? Role::itself : Role::positive;
  }

  // A zero vector has cosine 0 with everything, and no gradient.
  [[nodiscard]] LOSSOPS_INLINE bool has_zero(int64_t anchor, int64_t reference) const {
    return anchors.is_zero(anchor) || references.is_zero(reference);
  }

  template <class Real>
  [[nodiscard]] LOSSOPS_INLINE Real sq_dist(int64_t anchor, int64_t reference, Real sum) const {
    return has_zero(anchor, reference) && !std::isnan(sum) ? kOrthogonal : sum;
  }
};

// The sum of an anchor's costs, and how many of them count towards the mean.
using SumCount = Array<double, 2>;

// What hard mining leaves for backward: for each anchor its positive, then its negative. An index
// that is no reference's stands for a pull of 0.
template <class Real>
struct Choices {
  int32_t* indices = nullptr;
  Real* pair_grads = nullptr;
};

// Some neighbouring anchors, against every reference.
template <class Real>
struct Tile {
  Batch batch;
  int64_t first = 0;
  int64_t rows = 0;
  SplitK<Real> sq_dists{};
  uint8_t* pending = nullptr;  // by row: what the screen left to do. Null without a screen.

  // Results. Each is null if it is not wanted.
  SumCount* sum_counts = nullptr;  // by anchor
  Choices<Real> choices{};         // by anchor
  SplitK<Real> pair_grads{};       // by row and reference, in one plane
};

// out[i][j] is the sum over k of a term of left[i][k], right[j][k] and own[i][j]. See
// Note [Differences, not products].
template <class Real>
struct PairSums {
  Matrix left;
  Matrix right;
  Matrix own{};
  SplitK<Real> out;
  bool symmetric = false;            // left is right, so half of the work will do
  bool adds = false;                 // to what `out` holds
  const uint8_t* pending = nullptr;  // if given, the only rows that are needed
};

// They are computed in square patches: of a symmetric result, those on and above the diagonal.
inline constexpr int kBlockTile = 64;

LOSSOPS_ANYWHERE int64_t block_tiles_of(int64_t rows, int64_t columns, bool symmetric) {
  const auto down = ceil_div<int64_t>(rows, kBlockTile);
  return symmetric ? down * (down + 1) / 2 : down * ceil_div<int64_t>(columns, kBlockTile);
}

// A patch's first row and column.
template <class Index>
LOSSOPS_INLINE Array<int64_t, 2> corner_of(Index block_tile, int64_t rows, bool symmetric) {
  Index column_major = 0;
  if (symmetric) {
    for (; block_tile > column_major; ++column_major) {
      block_tile -= column_major + 1;
    }
  } else {
    const auto down = static_cast<Index>(ceil_div<int64_t>(rows, kBlockTile));
    column_major = block_tile / down;
    block_tile %= down;
  }
  return {int64_t{block_tile} * kBlockTile, int64_t{column_major} * kBlockTile};
}

// The gradient of one side's points from the choices of hard mining, scaled as `flags` says.
template <class Real>
struct Gather {
  Batch batch;
  Choices<Real> choices;
  bool as_anchors;
  bool as_references;  // both if the anchors are their own references
  KernelFlags flags;
  Matrix out;
  // Each plane takes a share of the anchors, where they far outnumber the references.
  int splits = 1;
  int64_t split_bytes = 0;

  [[nodiscard]] LOSSOPS_ANYWHERE int64_t choices_in_split() const {
    return ceil_div<int64_t>(2 * batch.anchors.points.rows, splits);
  }
};

// The last step of a gradient: from sums of pulls to the input's type and strides.
template <class Real>
struct Finish {
  PointSet point_set;
  SplitK<Real> as_anchors;
  SplitK<Real> as_references;
  KernelFlags flags;
  Matrix grad;
};

// Defined in cpu.cpp and cuda.cu, for float and double.
template <Backend kBackendTag, class Real>
struct Kernels {
  static void find_centre(const Matrix& points, bool of_units, Real* centre);
  static void normalize(const PointSet& point_set, const Real* centre);

  // The planes that PairSums of this shape should have.
  static int splits_for(int64_t rows, int64_t columns, int64_t depth, bool symmetric);
  static void sum_sq_dists(const PairSums<Real>& sums);
  static void sum_pair_grads(const PairSums<Real>& sums);

  static void mine(Mining mining, const Tile<Real>& tile);
  static void merge_pair_grads(const SplitK<Real>& pair_grads, int64_t rows);
  static void total(const KernelFlags& flags, const SumCount* sum_counts, int64_t count);

  static void gather(const Gather<Real>& gather);
  static void finish(const Finish<Real>& finish);
};

// What the screen knows of a point, besides its coordinates in bfloat16.
struct alignas(16) RoundedPoint {
  int64_t label;
  float sq_norm;      // of the rounded point's length
  float error_bound;  // at least its distance from the real point
};

// Hard mining from matrix products, in CUDA and float only. See cuda/screen.cuh.
struct PrefilterKernels {
  // Whether it beats the exact kernels on so many squared differences.
  static bool pays_for(double losses);

  // Fills `rounded`, which is padded, and a sketch for each of the side's rows.
  static void round_points(const PointSet& point_set, const float* centre, const Matrix& rounded,
                           RoundedPoint* rounded_points);

  // Finds products in place of the tile's squares. Mines each row, or marks it as pending.
  static void mine(const Tile<float>& tile, const RoundedPoint* anchors,
                   const RoundedPoint* references);
};

}  // namespace lossops::mining
