// Scales the rows of a matrix, and normalizes them. See Scaling and Normalization.
#pragma once

#include "ops/families/linear/cpu/tiles.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

// Writes a row. `prepare(first column, shape, buffer)` returns a tile of what is to be scaled.
template <class Real, class Prepare>
void scale_row(const linear::Scaling<Real>& scaling, int64_t row, Prepare prepare) {
  using V = Vec<Real>;
  const Array<Real, 2> factors = scaling.template factors<Memory>(row);
  for_each_tile<Real>(scaling.in.columns(), [&](int64_t first, TileShape shape) {
    V buffer[kTileVectors];
    V shift_buffer[kTileVectors];
    V scaled[kTileVectors];
    const auto shift = load_or(scaling.shift, 0, first, shape, shift_buffer);
    const TileView<Real> in = prepare(first, shape, buffer);
    for (int vector = 0; vector < shape.vectors<Real>(); ++vector) {
      scaled[vector] = scaling.scaled(in[vector], shift[vector], V(factors[0]), V(factors[1]));
    }
    store_tile(scaling.out.operand(), scaling.out.address(row, first), shape, scaled);
  });
}

template <class Real>
void normalize_row(const linear::Scaling<Real>& scaling, const Matrix& vectors, bool is_grad,
                   int64_t row) {
  using V = Vec<Real>;
  // Calls `visit(index, vector of scaling.in, vector of x)` along a tile.
  const auto for_each_vector = [&](int64_t first, TileShape shape, auto visit) {
    V in_buffer[kTileVectors];
    V x_buffer[kTileVectors];
    const auto x = load_row(vectors, row, first, shape, x_buffer);
    const auto in = is_grad ? load_row(scaling.in, row, first, shape, in_buffer) : x;
    for (int vector = 0; vector < shape.vectors<Real>(); ++vector) {
      visit(vector, in[vector], x[vector]);
    }
  };
  Array<double, 2> sums{};
  for_each_tile<Real>(vectors.columns(), [&](int64_t first, TileShape shape) {
    V squares(0);
    V dot(0);
    for_each_vector(first, shape, [&](int vector, V in, V x) {
      const auto exists = V::first(shape.columns - vector * V::kLanes);
      squares = squares + select(exists, x * x, V(0));
      dot = dot + select(exists, in * x, V(0));
    });
    sums = {sums[0] + squares.total().lanes[0], sums[1] + dot.total().lanes[0]};
  });
  const linear::Normalization<V> normalized{V(sums[0]), V(is_grad ? sums[1] : 0)};
  scale_row(scaling, row, [&](int64_t first, TileShape shape, V* out) {
    for_each_vector(first, shape, [&](int vector, V in, V x) { out[vector] = normalized(in, x); });
    return TileView<Real>{reinterpret_cast<const char*>(out), sizeof(V)};
  });
}

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
