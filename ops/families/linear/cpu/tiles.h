// How the linear family's CPU kernels walk a matrix: a task takes whole rows, a tile at a time.
#pragma once

#include "ops/cpu/tile.h"
#include "ops/families/linear/args.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

// Calls `visit(row)` on PyTorch's threads.
template <class Visit>
void for_each_row(const Matrix& matrix, Visit visit) {
  const int64_t task_rows = ceil_div(kTaskElements, matrix.columns() + 1);
  each_task(ceil_div(matrix.rows(), task_rows), [&](int64_t task) {
    for (int64_t row = task * task_rows; row < min(matrix.rows(), (task + 1) * task_rows); ++row) {
      visit(row);
    }
  });
}

// Calls `visit(first column, shape)`.
template <class Real, class Visit>
LOSSOPS_INLINE void for_each_tile(int64_t columns, Visit visit) {
  constexpr int64_t kTileColumns = kTileVectors * Vec<Real>::kLanes;
  for (int64_t first = 0; first < columns; first += kTileColumns) {
    visit(first, TileShape{static_cast<int>(min(kTileColumns, columns - first)), 1, false});
  }
}

// Returns a tile of contiguous values, or of `fill` if there are none.
template <class Real>
TileView<Real> load_or(const Real* values, float fill, int64_t first, TileShape shape,
                       Vec<Real>* buffer) {
  Operand operand{.fill = fill};
  if (values != nullptr) {
    operand = {reinterpret_cast<char*>(const_cast<Real*>(values + first)),
               sizeof(Real),
               {},
               0,
               kTypeOf<Real>,
               sizeof(Real)};
  }
  return load_tile(operand, operand.data, shape, buffer);
}

template <class Real>
TileView<Real> load_row(const Matrix& matrix, int64_t row, int64_t first, TileShape shape,
                        Vec<Real>* buffer) {
  return load_tile(matrix.operand(), matrix.address(row, first), shape, buffer);
}

template <class Real>
LOSSOPS_INLINE void set_column(Vec<Real>* tile, int64_t column, double value) {
  tile[column / Vec<Real>::kLanes].lanes[column % Vec<Real>::kLanes] = value;
}

// Gives a logit of -inf to the other classes of a tile that have the label's id.
template <class Real>
LOSSOPS_INLINE void mask_duplicates(const linear::Batch<Real>& batch, int64_t label, int64_t first,
                                    TileShape shape, Vec<Real>* logits) {
  if (const int64_t* ids = batch.key_ids; ids != nullptr) {
    const int64_t id = ids[label];
    for (int column = 0; column < shape.columns; ++column) {
      if (ids[first + column] == id && first + column != label) {
        set_column(logits, column, -infinity<double>());
      }
    }
  }
}

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
