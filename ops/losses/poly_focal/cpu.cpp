#include "ops/cpu/pointwise.h"
#include "ops/families/weighted_formula.h"
#include "ops/losses/poly_focal/formula.h"

namespace lossops {

template struct PointwiseKernels<kBackend, PolyFocal<FixedPower<2>>, void>;
template struct PointwiseKernels<kBackend, Weighted<PolyFocal<FixedPower<2>>>, void>;
template struct PointwiseKernels<kBackend, Weighted<PolyFocal<AnyPower>>, void>;

}  // namespace lossops
