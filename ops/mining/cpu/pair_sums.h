// PairSums, laid out like a matrix product: a task takes 64 x 64 sums, and slices of both factors
// are converted into the cache. No BLAS is involved, so the thread count changes no bit.
#pragma once

#include <memory>

#include "ops/mining/cpu/serial_group.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

template <class Real, class Term>
class BlockTile {
 public:
  BlockTile(const mining::PairSums<Real>& sums, int64_t row, int64_t column)
      : sums_(sums),
        row_(row),
        column_(column),
        rows_(static_cast<int>(min<int64_t>(kSize, sums.left.rows() - row))),
        columns_(static_cast<int>(min<int64_t>(kSize, sums.right.rows() - column))) {}

  void run() {
    for (int i = 0; i < round_up(rows_, kRows); ++i) {
      start_row(i);
    }
    const int64_t end = sums_.left.columns();
    for (int64_t first = 0; first < end; first += kDepth) {
      const auto depth = static_cast<int>(min<int64_t>(kDepth, end - first));
      load_left(first, depth);
      for (int vector = 0; vector * kLanes < columns_; vector += kVectors) {
        load_right(vector, first, depth);
        for (int i = 0; i < rows_; i += kRows) {
          if (matters_[i / kRows]) {
            add_slice(i, vector, depth);
          }
        }
      }
    }
    write();
  }

 private:
  using V = Vec<Real>;
  static constexpr int kSize = mining::kBlockTile;
  static constexpr int kLanes = V::kLanes;
  static constexpr int kAcross = kSize / kLanes;
  static constexpr int kDepth = 128;
  // Registers hold the sums of this many rows and vectors.
  static constexpr int kRows = 4;
  static constexpr int kVectors = 2;

  static LOSSOPS_INLINE V coordinates(V values) {
    if constexpr (Term::kIsPairGrad) {
      return Term::template finite_or_zero<Real>(values);
    }
    return values;
  }

  void start_row(int i) {
    for (int vector = 0; vector < kAcross; ++vector) {
      totals_[i][vector] = lost_[i][vector] = own_[i][vector] = V(0);
    }
    if (Term::kIsPairGrad && i < rows_) {
      const TileView<Real> own = load_tile(
          sums_.own.operand(), sums_.own.address(row_ + i, column_), {columns_, 1, false}, own_[i]);
      for (int vector = ceil_div(columns_, kLanes) - 1; vector >= 0; --vector) {
        own_[i][vector] = coordinates(own[vector]);
      }
    }
  }

  void load_left(int64_t first, int depth) {
    const Operand operand = sums_.left.operand();
    for (int i = 0; i < round_up(rows_, kRows); ++i) {
      const char* at = sums_.left.address(row_ + min(i, rows_ - 1), first);
      const TileView<Real> row = load_tile(operand, at, {depth, 1, false}, left_[i]);
      V sizes(0);
      for (int vector = ceil_div(depth, kLanes) - 1; vector >= 0; --vector) {
        left_[i][vector] = row[vector];
        sizes = sizes + abs(left_[i][vector]);
      }
      // Few pairs have a gradient in "semihard", or late in training.
      const bool matters = !Term::kIsPairGrad || SerialGroup<Real>::sum_of_lanes(sizes) != 0;
      matters_[i / kRows] = matters || (i % kRows > 0 && matters_[i / kRows]);
    }
  }

  void load_right(int first_vector, int64_t first, int depth) {
    const Operand operand = sums_.right.operand();
    for (int j = 0; j < kVectors; ++j) {
      const int column = min(first_vector + j, (columns_ - 1) / kLanes) * kLanes;
      const TileShape shape{depth, min(kLanes, columns_ - column), true};
      const TileView<Real> lanes =
          load_tile(operand, sums_.right.address(column_ + column, first), shape, right_[j]);
      for (int k = depth - 1; k >= 0; --k) {
        right_[j][k] = coordinates(lanes[k]);
      }
    }
  }

  LOSSOPS_INLINE void add_slice(int first_row, int first_vector, int depth) {
    V run[kRows][kVectors] = {};
    for (int k = 0; k < depth; ++k) {
      LOSSOPS_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const V left =
            V::of(reinterpret_cast<const Real*>(left_[first_row + i])[k] - typename V::Reals{});
        LOSSOPS_UNROLL
        for (int j = 0; j < kVectors; ++j) {
          run[i][j] =
              Term::add(run[i][j], left, right_[j][k], own_[first_row + i][first_vector + j]);
        }
      }
    }
    LOSSOPS_UNROLL
    for (int i = 0; i < kRows; ++i) {
      LOSSOPS_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        add_compensated(totals_[first_row + i][first_vector + j],
                        lost_[first_row + i][first_vector + j], run[i][j]);
      }
    }
  }

  void write() const {
    for (int i = 0; i < rows_; ++i) {
      Real* out = sums_.out.row(row_ + i) + column_;
      for (int vector = 0; vector * kLanes < columns_; ++vector, out += kLanes) {
        const V total = totals_[i][vector];
        SerialGroup<Real>::write(out, sums_.adds ? SerialGroup<Real>::read(out) + total : total);
      }
    }
    for (int j = 0; sums_.symmetric && row_ != column_ && j < columns_; ++j) {
      Real* out = sums_.out.row(column_ + j) + row_;
      for (int i = 0; i < rows_; ++i) {
        out[i] = reinterpret_cast<const Real*>(totals_[i])[j];
      }
    }
  }

  const mining::PairSums<Real>& sums_;
  int64_t row_;
  int64_t column_;
  int rows_;
  int columns_;
  bool matters_[kSize / kRows];
  V left_[kSize][kDepth / kLanes];
  V right_[kVectors][kDepth];
  V own_[kSize][kAcross];
  V totals_[kSize][kAcross];
  V lost_[kSize][kAcross];
};

template <class Term, class Real>
void sum_pairs(const mining::PairSums<Real>& sums) {
  each_task(mining::block_tiles_of(sums.left.rows(), sums.right.rows(), sums.symmetric),
            [&](int64_t task) {
              const Array<int64_t, 2> corner =
                  mining::corner_of(task, sums.left.rows(), sums.symmetric);
              // See Note [Small stacks].
              std::make_unique<BlockTile<Real, Term>>(sums, corner[0], corner[1])->run();
            });
}

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
