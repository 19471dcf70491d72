#include "ops/families/pointwise/kernels.h"
#include "ops/families/rows/kernels.h"
#include "ops/losses/logistic_ranking/formula.h"

namespace lossops {

template struct PointwiseKernels<kBackend, LogisticRanking>;
template struct RowKernels<kBackend, DerivativeSum<LogisticRanking>>;

}  // namespace lossops
