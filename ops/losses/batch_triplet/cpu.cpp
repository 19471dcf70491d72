#include "ops/losses/batch_triplet/cpu/gather.h"
#include "ops/losses/batch_triplet/cpu/pair_sums.h"

namespace lossops::mining {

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
