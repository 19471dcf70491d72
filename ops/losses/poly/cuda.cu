#include "ops/cuda/rows.cuh"
#include "ops/losses/poly/formula.h"

namespace lossops {

template struct RowKernels<kBackend, SoftmaxProgram<Poly, false>>;
template struct RowKernels<kBackend, SoftmaxProgram<Poly, true>>;

}  // namespace lossops
