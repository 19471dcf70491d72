// The symmetric loss's two passes over a chunk of products. See Note [The symmetric loss].
#pragma once

#include "ops/families/linear/cpu/tiles.h"
#include "ops/families/linear/pair.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

// A tile of one row. Its logits are -inf for the row's own key and for the keys that are left out.
template <class Real>
struct NegativeTile {
  Vec<Real> buffer[kTileVectors];
  Vec<Real> logits[kTileVectors];
  TileView<Real> products;

  LOSSOPS_INLINE NegativeTile(const linear::Batch<Real>& batch, const linear::Chunk& chunk,
                              int64_t row, int64_t first, TileShape shape)
      : products(load_row(chunk.input, row, first, shape, buffer)) {
    const Vec<Real> scale(batch.logit_transform().scale);
    for (int vector = 0; vector < shape.vectors<Real>(); ++vector) {
      logits[vector] = scale * products[vector];
    }
    const int64_t own = chunk.first + row;
    mask_duplicates(batch, own, first, shape, logits);
    if (own >= first && own < first + shape.columns) {
      set_column(logits, own - first, -infinity<double>());
    }
  }
};

// A task sums this many columns, through all rows of the chunk. They must fit in one tile.
template <class Real>
inline constexpr int kTaskColumns = min(256, (kTileVectors * Vec<Real>::kLanes));

template <class Real>
__attribute__((flatten)) void sum_task_columns(const linear::Batch<Real>& batch,
                                               const linear::Chunk& chunk, int64_t first) {
  using V = Vec<Real>;
  constexpr int64_t kSerialRows = 256;  // A longer sum in float32 would lose digits.
  const TileShape shape{static_cast<int>(min<int64_t>(kTaskColumns<Real>, batch.rows - first)), 1,
                        false};
  for (int64_t start = 0; start < chunk.input.rows(); start += kSerialRows) {
    linear::ExpSum<V> sums[kTaskColumns<Real> / V::kLanes];
    for (linear::ExpSum<V>& sum : sums) {
      sum = {V(kLowestOffset<Real>), V(0)};
    }
    for (int64_t row = start; row < min(start + kSerialRows, chunk.input.rows()); ++row) {
      const NegativeTile<Real> tile(batch, chunk, row, first, shape);
      for (int vector = 0; vector < shape.vectors<Real>(); ++vector) {
        sums[vector].merge({tile.logits[vector], V(1)});
      }
    }
    for (int column = 0; column < shape.columns; ++column) {
      const linear::ExpSum<V>& sum = sums[column / V::kLanes];
      const int lane = column % V::kLanes;
      linear::add_to_key<double>(batch, first + column, chunk.first + start,
                                 {sum.offset.lanes[lane], sum.sum.lanes[lane]});
    }
  }
}

template <class Real>
__attribute__((flatten)) void write_pair_grads_row(const linear::Batch<Real>& batch,
                                                   const linear::Chunk& chunk,
                                                   const linear::PairGrads<Real>& grads,
                                                   int64_t row) {
  using V = Vec<Real>;
  const int64_t own = chunk.first + row;
  const linear::ScaledExp<V> of_query{V(grads.of_queries.offsets[own]),
                                      V(grads.of_queries.factors[own])};
  const double on_diagonal = Memory::get<double>(chunk.input.at(row, own));
  double scale_grad = on_diagonal * grads.diagonal[own];
  for_each_tile<Real>(batch.classes, [&](int64_t first, TileShape shape) {
    V offset_buffer[kTileVectors];
    V factor_buffer[kTileVectors];
    NegativeTile<Real> tile(batch, chunk, row, first, shape);
    const auto offsets = load_or(grads.of_keys.offsets, 0, first, shape, offset_buffer);
    const auto factors = load_or(grads.of_keys.factors, 0, first, shape, factor_buffer);
    V sum(0);
    for (int vector = 0; vector < shape.vectors<Real>(); ++vector) {
      const linear::ScaledExp<V> of_key{offsets[vector], factors[vector]};
      const V grad = of_query(tile.logits[vector]) + of_key(tile.logits[vector]);
      sum = sum + select(V::first(shape.columns - vector * V::kLanes), grad * tile.products[vector],
                         V(0));
      tile.logits[vector] = grad;
    }
    scale_grad += sum.total().lanes[0];
    store_tile(chunk.grads.operand(), chunk.grads.address(row, first), shape, tile.logits);
  });
  Memory::put(chunk.grads.at(row, own), grads.diagonal[own]);
  linear::write_if_wanted(batch.scale_grads, own, scale_grad);
}

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
