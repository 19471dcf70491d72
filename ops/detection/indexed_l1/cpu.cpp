#include "ops/detection/indexed_l1/work.h"
#include "ops/detection/shared/cpu/regression.h"

namespace lossops {

template <Backend kTarget>
void IndexedL1Kernels<kTarget>::run(const Regression<IndexedTargets>& regression,
                                    const View& terms) {
  if (regression.job.gradients) {
    return cpu::scatter_gradient(regression);
  }
  const cpu::Sums sums = cpu::sum_regression(regression, terms);
  write_total<cpu::Cells>(regression.job, sums.terms, sums.weights);
}

template struct IndexedL1Kernels<kBackend>;

}  // namespace lossops
