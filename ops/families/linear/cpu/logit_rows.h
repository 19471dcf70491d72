// From a row of products to its results and its row of G.
#pragma once

#include "ops/families/linear/cpu/tiles.h"
#include "ops/families/linear/row.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

template <class Real>
class LogitRow {
 public:
  LogitRow(const linear::Batch<Real>& batch, const linear::Chunk& chunk, int64_t row)
      : batch_(batch),
        chunk_(chunk),
        row_(row),
        label_(batch.template checked_label<Memory>(chunk.first + row)) {}

  __attribute__((flatten)) void run() {
    if (label_ < 0) {
      linear::record_ignored(batch_, chunk_.first + row_);
      if (chunk_.grads.data != nullptr) {
        __builtin_memset(chunk_.grads.address(row_), 0, batch_.classes * chunk_.grads.bytes);
      }
      return;
    }
    const auto coefs =
        linear::finish_row(batch_, chunk_.first + row_, label_, summarize(), /*records=*/true);
    if (chunk_.grads.data != nullptr) {
      write_gradient(coefs);
    }
  }

 private:
  using V = Vec<Real>;
  using Sums = RowSums<V>;

  // Fills `logits_` and `weights_`.
  void load(int64_t first, TileShape shape) {
    V bias_buffer[kTileVectors];
    const auto products = load_row(chunk_.input, row_, first, shape, logits_);
    const auto bias = load_or(batch_.bias, 0, first, shape, bias_buffer);
    const auto weights = load_or(batch_.class_weight, 1, first, shape, weights_);
    const LogitTransform transform = batch_.logit_transform();
    // A view of a constant has only vector 0, so the loop overwrites vector 0 last.
    for (int vector = shape.vectors<Real>() - 1; vector >= 0; --vector) {
      logits_[vector] = transform(products[vector] + bias[vector]);
      weights_[vector] = weights[vector];
    }
    mask_duplicates(batch_, label_, first, shape, logits_);
  }

  void leave_out(int64_t column) {
    set_column(logits_, column, -infinity<double>());
    set_column(weights_, column, 0);
  }

  linear::RowSummary<double> summarize() {
    load(label_, {1, 1, false});
    const double label_logit = logits_[0].lanes[0];
    const V anchor(anchor_of(label_logit));
    RowSums<double> total{kLowestOffset<Real>};
    for_each_tile<Real>(batch_.classes, [&](int64_t first, TileShape shape) {
      load(first, shape);
      const int vectors = shape.vectors<Real>();
      for (int column = shape.columns; column < vectors * V::kLanes; ++column) {
        leave_out(column);
      }
      if (label_ >= first && label_ < first + shape.columns) {
        leave_out(label_ - first);
      }
      V top(total.offset);
      for (int vector = 0; vector < vectors; ++vector) {
        top = max(top, logits_[vector]);
      }
      Sums tile{top.reduce([](V a, V b) { return max(a, b); })};
      for (int vector = 0; vector < vectors; ++vector) {
        if (batch_.objective.smooths()) {
          tile.add_with_smoothing(logits_[vector], weights_[vector], anchor);
        } else {
          tile.add(logits_[vector]);
        }
      }
      RowSums<double> part{tile.offset.lanes[0]};
      for (int i = 0; i < Sums::kCount; ++i) {
        part.sums[i] = tile.sums[i].total().lanes[0];
      }
      total.merge(part);
    });
    return {total, largest_logit<Real>(total), label_logit};
  }

  void write_gradient(const LogitGradCoefs<double>& wide) {
    const LogitGradCoefs<V> coefs{V(wide.offset),      V(wide.exp_coef),
                                  V(wide.gap_coef),    V(wide.weighted_exp_coef),
                                  V(wide.weight_coef), {}};
    const LogitTransform transform = batch_.transform;
    for_each_tile<Real>(batch_.classes, [&](int64_t first, TileShape shape) {
      load(first, shape);
      for (int vector = 0; vector < shape.vectors<Real>(); ++vector) {
        const V logit = logits_[vector];
        logits_[vector] = coefs.gradient(logit, weights_[vector]) * transform.damping(logit);
      }
      store_tile(chunk_.grads.operand(), chunk_.grads.address(row_, first), shape, logits_);
    });
    Memory::put(chunk_.grads.at(row_, label_), wide.label_gradient);
  }

  const linear::Batch<Real>& batch_;
  const linear::Chunk& chunk_;
  int64_t row_;
  int label_;
  V logits_[kTileVectors];
  V weights_[kTileVectors];
};

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
