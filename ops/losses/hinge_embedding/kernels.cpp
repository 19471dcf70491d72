#include "ops/families/pointwise/kernels.h"
#include "ops/families/rows/kernels.h"
#include "ops/losses/hinge_embedding/formula.h"

namespace lossops {

template struct PointwiseKernels<kBackend, HingeEmbedding>;
template struct RowKernels<kBackend, DerivativeSum<HingeEmbedding>>;

}  // namespace lossops
