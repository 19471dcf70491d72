#include "ops/mining/cpu/gather.h"
#include "ops/mining/cpu/hardest.h"
#include "ops/mining/cpu/pair_sums.h"

namespace lossops::mining {

template <Backend kBackendTag, class Real, class RowOp>
void each_row(const RowOp& row_op, int64_t rows, int64_t width) {
  if constexpr (std::is_same_v<RowOp, MineHard<Real>>) {
    return each_row<kBackendTag, Real>(cpu::HardestScan<Real>(row_op.tile), rows, width);
  }
  // A row operation does far more for an element than a pointwise kernel, so its tasks are shorter.
  const int64_t task_rows = ceil_div(cpu::kTaskElements / 4, width + 1);
  cpu::each_task(
      ceil_div(rows, task_rows), [&](int64_t task) __attribute__((flatten)) {
        // No store can change this copy, so its fields stay in registers.
        const RowOp own = row_op;
        for (int64_t row = task * task_rows; row < min(rows, (task + 1) * task_rows); ++row) {
          if constexpr (NeedsSharedStorage<RowOp>) {
            typename RowOp::SharedStorage storage;
            own(cpu::SerialGroup<Real>(), row, storage);
          } else {
            own(cpu::SerialGroup<Real>(), row);
          }
        }
      });
}

template <Backend kBackendTag, class Real>
int Kernels<kBackendTag, Real>::splits_for(int64_t /*rows*/, int64_t /*columns*/, int64_t /*depth*/,
                                           bool /*symmetric*/) {
  return 1;
}

template <Backend kBackendTag, class Real>
void Kernels<kBackendTag, Real>::sum_sq_dists(const PairSums<Real>& sums) {
  cpu::sum_pairs<SqDistTerm>(sums);
}

template <Backend kBackendTag, class Real>
void Kernels<kBackendTag, Real>::sum_pair_grads(const PairSums<Real>& sums) {
  cpu::sum_pairs<PairGradTerm>(sums);
}

template <Backend kBackendTag, class Real>
void Kernels<kBackendTag, Real>::gather(const Gather<Real>& gather) {
  cpu::run_gather(gather);
}

template struct Kernels<kBackend, float>;
template struct Kernels<kBackend, double>;

}  // namespace lossops::mining
