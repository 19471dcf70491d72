// The backward of hard mining. As on a GPU, a task owns a few rows of the gradient and looks
// through the choices for those that name them, which fixes the order of every sum.
#pragma once

#include <memory>

#include "ops/mining/cpu/serial_group.h"

namespace lossops::cpu {
inline namespace LOSSOPS_ISA {

template <class Real>
class GatherTask {
 public:
  static constexpr int kRows = 16;
  static constexpr int kColumns = 256;

  GatherTask(const mining::Gather<Real>& gather, int64_t row, int64_t column)
      : gather_(gather),
        row_(row),
        column_(column),
        rows_(static_cast<int>(min<int64_t>(kRows, gather.out.rows() - row))),
        shape_{static_cast<int>(min<int64_t>(kColumns, gather.out.columns() - column)), 1, false},
        vectors_(shape_.vectors<Real>()) {}

  void run(int64_t split) {
    const Matrix& anchors = gather_.batch.anchors.points;
    const Matrix& references = gather_.batch.references.points;
    const auto& [indices, pair_grads] = gather_.choices;
    for (int i = 0; i < rows_; ++i) {
      V buffer[kVectors];
      const TileView<Real> own = read(gather_.as_anchors ? anchors : references, row_ + i, buffer);
      for (int vector = 0; vector < vectors_; ++vector) {
        own_[i][vector] = own[vector];
        sums_[i][vector] = lost_[i][vector] = V(0);
      }
    }
    for (int64_t choice = 2 * row_; gather_.as_anchors && choice < 2 * (row_ + rows_); ++choice) {
      if (indices[choice] >= 0 && indices[choice] < references.rows()) {
        add(choice / 2 - row_, pair_grads[choice], references, indices[choice]);
      }
    }
    const int64_t share = gather_.as_references ? gather_.choices_in_split() : 0;
    const int64_t end = min((split + 1) * share, 2 * anchors.rows());
    for (int64_t choice = split * share; choice < end; ++choice) {
      if (const int64_t i = indices[choice] - row_; i >= 0 && i < rows_) {
        add(i, pair_grads[choice], anchors, choice / 2);
      }
    }
    const V scale(gradient_scale<Memory, Real>(gather_.flags));
    for (int i = 0; i < rows_; ++i) {
      for (int vector = 0; vector < vectors_; ++vector) {
        sums_[i][vector] = mul_no_nan(sums_[i][vector], scale);
      }
      store_tile(gather_.out.operand(),
                 gather_.out.address(row_ + i, column_) + split * gather_.split_bytes, shape_,
                 sums_[i]);
    }
  }

 private:
  using V = Vec<Real>;
  static constexpr int kVectors = kColumns / V::kLanes;

  TileView<Real> read(const Matrix& points, int64_t row, V* buffer) const {
    return load_tile(points.operand(), points.address(row, column_), shape_, buffer);
  }

  void add(int64_t i, Real pair_grad, const Matrix& partners, int64_t index) {
    V buffer[kVectors];
    const TileView<Real> partner = read(partners, index, buffer);
    for (int vector = 0; vector < vectors_; ++vector) {
      add_compensated(
          sums_[i][vector], lost_[i][vector],
          mining::PairGradTerm::add(V(0), V(pair_grad), partner[vector], own_[i][vector]));
    }
  }

  const mining::Gather<Real>& gather_;
  int64_t row_;
  int64_t column_;
  int rows_;
  TileShape shape_;
  int vectors_;
  V own_[kRows][kVectors];
  V sums_[kRows][kVectors];
  V lost_[kRows][kVectors];
};

template <class Real>
void run_gather(const mining::Gather<Real>& gather) {
  using Task = GatherTask<Real>;
  const auto row_blocks = ceil_div<int64_t>(gather.out.rows(), Task::kRows);
  const auto column_blocks = ceil_div<int64_t>(gather.out.columns(), Task::kColumns);
  each_task(row_blocks * column_blocks * gather.splits, [&](int64_t task) {
    // See Note [Small stacks].
    std::make_unique<Task>(gather, task / column_blocks % row_blocks * Task::kRows,
                           task % column_blocks * Task::kColumns)
        ->run(task / column_blocks / row_blocks);
  });
}

}  // namespace LOSSOPS_ISA
}  // namespace lossops::cpu
