#include "ops/cpu/pointwise.h"
#include "ops/cpu/rows.h"
#include "ops/losses/logistic_ranking/formula.h"

namespace lossops {

template struct PointwiseKernels<kBackend, LogisticRanking, void>;
template struct RowKernels<kBackend, SlopeSum<LogisticRanking>>;

}  // namespace lossops
