#include "ops/cuda/pointwise.cuh"
#include "ops/cuda/rows.cuh"
#include "ops/losses/logistic_ranking/formula.h"

namespace lossops {

template struct PointwiseKernels<kBackend, LogisticRanking, void>;
template struct RowKernels<kBackend, SlopeSum<LogisticRanking>>;

}  // namespace lossops
