// The products of the symmetric loss's two passes.
#include "ops/cuda/hopper/product.cuh"
#include "ops/families/linear/hopper/exp_epilogue.cuh"
#include "ops/families/linear/hopper/pair_grads_epilogue.cuh"

namespace lossops::linear::hopper {

void pair_sums_product(const Batch<float>& batch, const Chunk& chunk, const Matrix& keys,
                       const ExpSums& sums, const int* condition) {
  launch_product<ExpEpilogue<Kind::symmetric, false>>({chunk.input, keys, chunk.grads},
                                                      {batch, chunk.first, sums}, condition);
}

void pair_grads_product(const Batch<float>& batch, const Chunk& chunk, const Matrix& keys,
                        const PairGrads<float>& grads, const TileSums& weighted_logits) {
  launch_product<PairGradsEpilogue>({chunk.input, keys, chunk.grads},
                                    {batch, chunk.first, grads, weighted_logits}, nullptr);
}

}  // namespace lossops::linear::hopper
