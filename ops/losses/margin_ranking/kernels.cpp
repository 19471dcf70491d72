#include "ops/families/pointwise/kernels.h"
#include "ops/families/rows/kernels.h"
#include "ops/losses/margin_ranking/formula.h"

namespace lossops {

template struct PointwiseKernels<kBackend, MarginRanking, void>;
template struct RowKernels<kBackend, SlopeSum<MarginRanking>>;

}  // namespace lossops
