#include "ops/families/rows/kernels.h"
#include "ops/losses/contrastive/formula.h"

namespace lossops {

template struct RowKernels<kBackend, DistanceProgram<EuclideanNorm, Contrastive>>;

}  // namespace lossops
