#include "ops/families/rows/kernels.h"
#include "ops/losses/distillation/formula.h"

namespace lossops {

template struct RowKernels<kBackend, KlDivergence>;
template struct RowKernels<kBackend, JsDivergence>;

}  // namespace lossops
