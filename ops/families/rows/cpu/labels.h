// The class labels of a slice of rows, one in each lane.
#pragma once

#include "ops/cpu/tile.h"
#include "ops/families/rows/contract.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

template <class Real>
class Labels {
 public:
  using V = Vec<Real>;

  // Returns 0 where the label is ignored, and otherwise 1. Lanes beyond `rows` repeat the last row.
  // Throws for a label out of range.
  LOSSOPS_INLINE V read(const KernelArgs& args, const char* at, int rows, const char* name) {
    rows_ = rows;
    const Operand& target = args.target;
    if (target.type == Type::i64 && target.strides[0] == sizeof(int64_t) && rows == V::kLanes) {
      __builtin_memcpy(&columns_, at, sizeof(columns_));
    } else {
      load_labels<Real>(target, at, rows, columns_);
    }
    const int64_t ignore_index = args.ignore_index;
    const auto classes = static_cast<uint64_t>(args.cols);
    int64_t unusual = 0;
    for (const int64_t column : columns_.items) {
      unusual |= static_cast<int64_t>(column == ignore_index) |
                 static_cast<int64_t>(static_cast<uint64_t>(column) >= classes);
    }
    V counts(1);
    for (int lane = 0; unusual != 0 && lane < V::kLanes; ++lane) {
      if (columns_[lane] == ignore_index) {
        columns_[lane] = 0;
        counts.lanes[lane] = 0;
      } else if (static_cast<uint64_t>(columns_[lane]) >= classes) {
        reject_index({name, "target", "ignore_index"}, columns_[lane], args.cols);
      }
    }
    return counts;
  }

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

  // Puts `values` in the labels' columns of a slice that starts at column `first`.
  LOSSOPS_INLINE void patch(char* slice, int64_t first, const TileShape& shape, V values) const {
    for (int lane = 0; lane < rows_; ++lane) {
      const int64_t column = columns_[lane] - first;
      if (column >= 0 && column < shape.columns) {
        const int64_t element = shape.column_major ? column * V::kLanes + lane : column;
        reinterpret_cast<Real*>(slice)[element] = values.lanes[lane];
      }
    }
  }

 private:
  Array<int64_t, V::kLanes> columns_;
  int rows_;
};

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
