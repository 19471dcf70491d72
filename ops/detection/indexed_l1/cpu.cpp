#include "ops/detection/indexed_l1/args.h"
#include "ops/detection/shared/cpu/regression.h"

namespace lossops {

template <Backend kBackendTag>
void IndexedL1Kernels<kBackendTag>::run(const Regression<IndexedTargets>& regression,
                                        const View& losses) {
  if (regression.flags.gradients) {
    return cpu::scatter_gradient(regression);
  }
  const cpu::Sums sums = cpu::sum_regression(regression, losses);
  write_total<cpu::Memory>(regression.flags, sums.losses, sums.weights);
}

template struct IndexedL1Kernels<kBackend>;

}  // namespace lossops
