#include "ops/cuda/pointwise.cuh"
#include "ops/cuda/rows.cuh"
#include "ops/losses/margin_ranking/formula.h"

namespace lossops {

template struct PointwiseKernels<kBackend, MarginRanking, void>;
template struct RowKernels<kBackend, SlopeSum<MarginRanking>>;

}  // namespace lossops
