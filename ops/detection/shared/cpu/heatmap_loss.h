// The losses against a stored heatmap on the CPU, a term at a time.
#pragma once

#include "ops/detection/shared/heatmap_loss.h"
#include "ops/families/pointwise/cpu/pointwise.h"

namespace lossops {

template <Backend kBackendTag>
void CountKernels<kBackendTag>::run(const KernelFlags& flags,
                                    const BoundFormula<CountObjects>& target, bool* /*nonzero*/) {
  write_total<cpu::Memory>(flags, 0, cpu::run_pointwise(flags, target).weights);
}

template <Backend kBackendTag, class Focal>
void HeatmapLossKernels<kBackendTag, Focal>::run(const KernelFlags& flags,
                                                 const BoundFormula<Focal>& focal,
                                                 const L1Terms& l1, const bool* /*nonzero*/) {
  if (is_done<cpu::Memory>(flags)) {
    return;
  }
  cpu::Sums sums = cpu::run_pointwise(flags, focal);
  for (int i = 0; i < l1.count; ++i) {
    sums.losses += cpu::run_pointwise(flags, l1.terms[i]).losses;
  }
  if (flags.reduces) {
    write_total<cpu::Memory>(flags, sums.losses, sums.weights);
  }
}

}  // namespace lossops
