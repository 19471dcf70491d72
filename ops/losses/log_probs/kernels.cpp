#include "ops/families/rows/kernels.h"
#include "ops/losses/log_probs/formula.h"

namespace lossops {

template struct RowKernels<kBackend, LogProbs<false>>;
template struct RowKernels<kBackend, LogProbs<true>>;

}  // namespace lossops
