#include "ops/families/pointwise/kernels.h"
#include "ops/families/pointwise/weighted.h"
#include "ops/losses/poly_focal/formula.h"

namespace lossops {

template struct PointwiseKernels<kBackend, PolyFocal<FixedPower<2>>>;
template struct PointwiseKernels<kBackend, Weighted<PolyFocal<FixedPower<2>>>>;
template struct PointwiseKernels<kBackend, Weighted<PolyFocal<AnyPower>>>;

}  // namespace lossops
