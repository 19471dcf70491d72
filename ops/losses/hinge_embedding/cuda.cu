#include "ops/cuda/pointwise.cuh"
#include "ops/cuda/rows.cuh"
#include "ops/losses/hinge_embedding/formula.h"

namespace lossops {

template struct PointwiseKernels<kBackend, HingeEmbedding, void>;
template struct RowKernels<kBackend, SlopeSum<HingeEmbedding>>;

}  // namespace lossops
