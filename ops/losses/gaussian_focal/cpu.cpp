#include "ops/cpu/pointwise.h"
#include "ops/detection/focal/formula.h"

namespace lossops {

template struct PointwiseKernels<kBackend, GaussianFocal<FromLogit, AnyPower, AnyPower>, void>;
template struct PointwiseKernels<kBackend, GaussianFocal<FromProbability, AnyPower, AnyPower>,
                                 void>;

}  // namespace lossops
