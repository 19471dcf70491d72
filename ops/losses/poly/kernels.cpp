#include "ops/families/rows/kernels.h"
#include "ops/families/softmax/soft_targets.h"
#include "ops/losses/poly/formula.h"

namespace lossops {

template struct RowKernels<kBackend, SoftmaxProgram<Poly, 1>>;
template struct RowKernels<kBackend, SoftmaxProgram<Poly, 2>>;
template struct RowKernels<kBackend, SoftmaxProgram<Poly, 3>>;
template struct RowKernels<kBackend, SoftTargetProgram<Poly>>;

}  // namespace lossops
