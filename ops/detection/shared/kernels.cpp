#include "ops/families/pointwise/kernels.h"
#include "ops/detection/shared/focal.h"

namespace lossops {

// gaussian_focal_loss runs these too, with no extra terms.
template struct PointwiseKernels<kBackend, GaussianFocal<FromLogit>, MaskedL1>;
template struct PointwiseKernels<kBackend, GaussianFocal<FromProbability>, MaskedL1>;

}  // namespace lossops
