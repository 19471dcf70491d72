#include "ops/families/rows/kernels.h"
#include "ops/losses/triplet_margin/formula.h"

namespace lossops {

template struct RowKernels<kBackend, DistanceProgram<EuclideanNorm, TripletMargin>>;
template struct RowKernels<kBackend, DistanceProgram<ManhattanNorm, TripletMargin>>;
template struct RowKernels<kBackend, DistanceProgram<AnyNorm, TripletMargin>>;

}  // namespace lossops
