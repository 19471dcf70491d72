#include "ops/cpu/pointwise.h"
#include "ops/losses/centernet/formula.h"

namespace lossops {

template struct PointwiseKernels<kBackend, GaussianFocal<FromLogit>, MaskedL1>;
template struct PointwiseKernels<kBackend, GaussianFocal<FromProbability>, MaskedL1>;
template struct PointwiseKernels<kBackend, WeightsOf<GaussianFocal<FromLogit>>, void>;
template struct PointwiseKernels<kBackend, WeightsOf<GaussianFocal<FromProbability>>, void>;

}  // namespace lossops
