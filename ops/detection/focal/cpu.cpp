#include "ops/cpu/pointwise.h"
#include "ops/detection/focal/formula.h"

namespace lossops {

// The focal loss alone runs these too, with empty side parts.
template struct PointwiseKernels<kBackend, GaussianFocal<FromLogit>, MaskedL1>;
template struct PointwiseKernels<kBackend, GaussianFocal<FromProbability>, MaskedL1>;

}  // namespace lossops
