#include "ops/families/pointwise/kernels.h"
#include "ops/families/rows/kernels.h"
#include "ops/losses/margin_ranking/formula.h"

namespace lossops {

template struct PointwiseKernels<kBackend, MarginRanking>;
template struct RowKernels<kBackend, DerivativeSum<MarginRanking>>;

}  // namespace lossops
