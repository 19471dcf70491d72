#include "ops/cuda/pointwise.cuh"
#include "ops/losses/poly_focal/formula.h"

namespace lossops {

template struct PointwiseKernels<kBackend, PolyFocal<FixedPower<2>>, void>;
template struct PointwiseKernels<kBackend, PolyFocal<AnyPower>, void>;

}  // namespace lossops
