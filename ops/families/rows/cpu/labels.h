// The class labels of a group of rows, one in each lane.
#pragma once

#include "ops/cpu/tile.h"
#include "ops/families/rows/contract.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

template <class Real>
class Labels {
 public:
  using V = Vec<Real>;

  Labels() = default;

  // Lanes beyond `rows` repeat the last row. Throws for a label out of range.
  LOSSOPS_INLINE Labels(const KernelArgs& args, const char* at, int rows, const char* name)
      : rows_(rows) {
    const Operand& target = args.target;
    if (target.type == Type::i64 && target.strides[0] == sizeof(int64_t) && rows == V::kLanes) {
      __builtin_memcpy(&columns_, at, sizeof(columns_));
    } else {
      for (int lane = 0; lane < V::kLanes; ++lane) {
        columns_[lane] = label_at(target, at + min(lane, rows - 1) * target.strides[0]);
      }
    }
    const int64_t ignore_index = args.ignore_index;
    const auto classes = static_cast<uint64_t>(args.cols);
    int64_t unusual = 0;
    for (const int64_t column : columns_.items) {
      unusual |= static_cast<int64_t>(column == ignore_index) |
                 static_cast<int64_t>(static_cast<uint64_t>(column) >= classes);
    }
    for (int lane = 0; unusual != 0 && lane < V::kLanes; ++lane) {
      if (columns_[lane] == ignore_index) {
        columns_[lane] = 0;
        counts_.lanes[lane] = 0;
      } else if (static_cast<uint64_t>(columns_[lane]) >= classes) {
        reject_index({name, "target", "ignore_index"}, columns_[lane], args.cols);
      }
    }
  }

  // A lane is 0 where the label is ignored, and otherwise 1.
  [[nodiscard]] LOSSOPS_INLINE V counts() const { return counts_; }

  // Returns the operand in each label's column, or in the first where the label is ignored.
  [[nodiscard]] LOSSOPS_INLINE V pick(const Operand& operand, const char* at) const {
    const int64_t col_stride = operand.col_stride;
    const int64_t row_stride = operand.strides[0];
    Array<int64_t, V::kLanes> offsets;
    for (int lane = 0; lane < V::kLanes; ++lane) {
      offsets[lane] = min(lane, rows_ - 1) * row_stride + columns_[lane] * col_stride;
    }
    return load_lanes<Real>(operand.type, at, offsets);
  }

  // Puts `values` in the labels' columns of a tile that starts at column `first`.
  LOSSOPS_INLINE void patch(V* tile, int64_t first, TileShape shape, V values) const {
    if (!shape.column_major) {
      const int64_t column = columns_[0] - first;
      if (column >= 0 && column < shape.columns) {
        tile[column / V::kLanes].lanes[column % V::kLanes] = values.lanes[0];
      }
      return;
    }
    typename V::Ints columns;
    for (int lane = 0; lane < V::kLanes; ++lane) {
      const int64_t column = columns_[lane] - first;
      columns[lane] =
          static_cast<typename V::Int>(column < 0 || column >= kTileVectors ? -1 : column);
    }
    for (int column = 0; column < shape.columns; ++column) {
      tile[column] = select(typename V::Mask{columns == column}, values, tile[column]);
    }
  }

 private:
  Array<int64_t, V::kLanes> columns_;
  V counts_ = V(1);
  int rows_ = 0;
};

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
