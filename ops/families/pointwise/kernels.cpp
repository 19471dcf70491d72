// The pointwise kernels that depend on no loss's formula.
#include "ops/families/pointwise/kernels.h"

namespace lossops {

template struct PointwiseKernels<kBackend, CountOnes, void>;

}  // namespace lossops
