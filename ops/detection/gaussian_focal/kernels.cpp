#include "ops/families/pointwise/kernels.h"
#include "ops/detection/shared/focal.h"

namespace lossops {

template struct PointwiseKernels<kBackend, GaussianFocal<FromLogit, AnyPower, AnyPower>, void>;
template struct PointwiseKernels<kBackend, GaussianFocal<FromProbability, AnyPower, AnyPower>,
                                 void>;

}  // namespace lossops
