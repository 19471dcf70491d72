#include "ops/families/pointwise/kernels.h"
#include "ops/detection/shared/focal.h"

namespace lossops {

// The focal loss alone runs these too, with empty side parts.
template struct PointwiseKernels<kBackend, GaussianFocal<FromLogit>, MaskedL1>;
template struct PointwiseKernels<kBackend, GaussianFocal<FromProbability>, MaskedL1>;

}  // namespace lossops
