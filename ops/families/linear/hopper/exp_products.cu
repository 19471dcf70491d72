// The products that store E.
#include "ops/cuda/hopper/product.cuh"
#include "ops/families/linear/hopper/exp_epilogue.cuh"

namespace lossops::linear::hopper {

void exp_product(const Batch<float>& batch, const Chunk& chunk, const Matrix& weight,
                 const ExpSums& sums, const int* condition) {
  const auto launch = [&]<Kind kKind, bool kSumsGaps>() {
    launch_product<ExpEpilogue<kKind, kSumsGaps>>({chunk.input, weight, chunk.grads},
                                                  {batch, chunk.first, sums}, condition);
  };
  const bool sums_gaps = sums.exp_gaps.sums != nullptr;
  if (batch.transform.capped) {
    sums_gaps ? launch.operator()<Kind::capped, true>() : launch.operator()<Kind::capped, false>();
  } else {
    sums_gaps ? launch.operator()<Kind::plain, true>() : launch.operator()<Kind::plain, false>();
  }
}

}  // namespace lossops::linear::hopper
