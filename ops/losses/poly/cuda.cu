#include "ops/cuda/rows.cuh"
#include "ops/losses/poly/formula.h"

namespace lossops {

template struct RowKernels<kBackend, SoftmaxProgram<Poly, 1>>;
template struct RowKernels<kBackend, SoftmaxProgram<Poly, 2>>;
template struct RowKernels<kBackend, SoftmaxProgram<Poly, 3>>;

}  // namespace lossops
