#include "ops/mining/cpu/gather.h"
#include "ops/mining/cpu/hardest.h"
#include "ops/mining/cpu/pair_sums.h"

namespace lossops::mining {

template <Backend kTarget, class Real, class Step>
void each_row(const Step& step, int64_t rows, int64_t width) {
  if constexpr (std::is_same_v<Step, MineHard<Real>>) {
    return each_row<kTarget, Real>(cpu::HardestScan<Real>(step.tile), rows, width);
  }
  // A step does far more for an element than a pointwise kernel.
  const int64_t task_rows = ceil_div(cpu::kTaskElements / 4, width + 1);
  cpu::each_task(
      ceil_div(rows, task_rows), [&](int64_t task) __attribute__((flatten)) {
        const Step own = step;  // which no store can change, so its fields stay in registers
        for (int64_t row = task * task_rows; row < smaller(rows, (task + 1) * task_rows); ++row) {
          if constexpr (NeedsRoom<Step>) {
            typename Step::Room room;
            own(cpu::Alone<Real>(), row, room);
          } else {
            own(cpu::Alone<Real>(), row);
          }
        }
      });
}

template <Backend kTarget, class Real>
int Kernels<kTarget, Real>::planes_for(int64_t /*rows*/, int64_t /*columns*/, int64_t /*depth*/,
                                       bool /*symmetric*/) {
  return 1;
}

template <Backend kTarget, class Real>
void Kernels<kTarget, Real>::sum_squares(const PairSums<Real>& sums) {
  cpu::sum_pairs<SquareTerm>(sums);
}

template <Backend kTarget, class Real>
void Kernels<kTarget, Real>::sum_pulls(const PairSums<Real>& sums) {
  cpu::sum_pairs<PullTerm>(sums);
}

template <Backend kTarget, class Real>
void Kernels<kTarget, Real>::total(const Job& job, const Tally* tallies, int64_t count) {
  Tally sum{};
  for (int64_t i = 0; i < count; ++i) {
    sum = {sum[0] + tallies[i][0], sum[1] + tallies[i][1]};
  }
  write_total<cpu::Cells>(job, sum[0], sum[1]);
}

template <Backend kTarget, class Real>
void Kernels<kTarget, Real>::gather(const Gather<Real>& gather) {
  cpu::run_gather(gather);
}

template struct Kernels<kBackend, float>;
template struct Kernels<kBackend, double>;

}  // namespace lossops::mining
