#include "ops/families/pointwise/kernels.h"
#include "ops/losses/binary_cross_entropy/formula.h"

namespace lossops {

template struct PointwiseKernels<kBackend, BinaryCrossEntropy<2>>;
template struct PointwiseKernels<kBackend, Weighted<BinaryCrossEntropy<3>>>;

}  // namespace lossops
