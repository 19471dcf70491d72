// CUTLASS's product with the epilogue of epilogue.cuh. Each instance takes half a minute to
// compile.
#include <cute/tensor.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

#include "ops/cuda/runtime.h"
#include "ops/families/linear/hopper/epilogue.cuh"

namespace lossops::linear::hopper {
namespace {

using cute::Int;
using cutlass::bfloat16_t;
using cutlass::arch::OpClassTensorOp;
using cutlass::arch::Sm90;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

// Two blocks with neighbouring rows share each load of the weights.
constexpr int kClusterBlocks = 2;
constexpr int kAlignment = 8;  // TMA needs rows of whole 16-byte packs.
using Tile = cute::Shape<Int<128>, Int<kTileColumns>, Int<64>>;
using Subtile = cute::Shape<Int<kSubtileRows>, Int<kSubtileColumns>>;
using Cluster = cute::Shape<Int<kClusterBlocks>, Int<1>, Int<1>>;

// In the ping-pong schedule one warp group runs its epilogue while the other has the tensor cores.
template <bool kCapped, bool kSumsGaps>
struct ProductOf {
  using Epilogue = typename cutlass::epilogue::collective::CollectiveBuilder<
      Sm90, OpClassTensorOp, Tile, Cluster, Subtile, float, float, void, RowMajor, kAlignment,
      bfloat16_t, RowMajor, kAlignment, cutlass::epilogue::TmaWarpSpecialized,
      ExpVisitor<kCapped, kSumsGaps>>::CollectiveOp;
  using Stages = cutlass::gemm::collective::StageCountAutoCarveout<int{
      sizeof(typename Epilogue::SharedStorage)}>;
  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      Sm90, OpClassTensorOp, bfloat16_t, RowMajor, kAlignment, bfloat16_t, ColumnMajor, kAlignment,
      float, Tile, Cluster, Stages, cutlass::gemm::KernelTmaWarpSpecializedPingpong>::CollectiveOp;
  struct Kernel
      : cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, Mainloop, Epilogue> {
  };
};

template <bool kCapped, bool kSumsGaps>
using Product = typename ProductOf<kCapped, kSumsGaps>::Kernel;

template <bool kCapped, bool kSumsGaps>
__global__ void __cluster_dims__(kClusterBlocks, 1, 1)
    __launch_bounds__(Product<kCapped, kSumsGaps>::MaxThreadsPerBlock, 1)
        exp_product_kernel(const __grid_constant__
                           typename Product<kCapped, kSumsGaps>::Params params,
                           const int* condition) {
  extern __shared__ char shared[];
  if (condition == nullptr || *condition != 0) {
    Product<kCapped, kSumsGaps>()(params, shared);
  }
}

bfloat16_t* data_of(const Matrix& matrix) { return reinterpret_cast<bfloat16_t*>(matrix.data); }

// A Matrix of one row has no row stride, and TMA needs one.
auto strides_of(const Matrix& matrix) {
  const int64_t pitch =
      std::max(matrix.strides[0] / matrix.bytes, round_up<int64_t>(matrix.columns(), kAlignment));
  return cute::make_stride(pitch, Int<1>(), int64_t{0});
}

template <bool kCapped, bool kSumsGaps>
void launch(const Chunk& chunk, const Matrix& weight, const EpilogueArgs& epilogue,
            const int* condition) {
  using Kernel = Product<kCapped, kSumsGaps>;
  typename Kernel::Arguments args{
      cutlass::gemm::GemmUniversalMode::kGemm,
      {static_cast<int>(chunk.input.rows()), static_cast<int>(weight.rows()),
       static_cast<int>(weight.columns()), 1},
      {data_of(chunk.input), strides_of(chunk.input), data_of(weight), strides_of(weight)},
      {epilogue, nullptr, {}, data_of(chunk.grads), strides_of(chunk.grads)}};
  args.hw_info.sm_count = std::max(cuda::multiprocessors() / kClusterBlocks, 1) * kClusterBlocks;
  // The chunk's rows stay in L2, and the weights pass through once.
  args.scheduler.raster_order = decltype(args.scheduler.raster_order)::AlongM;
  auto params = Kernel::to_underlying_arguments(args, nullptr);

  const void* kernel = reinterpret_cast<const void*>(exp_product_kernel<kCapped, kSumsGaps>);
  void* addresses[] = {&params, &condition};
  cuda::check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                   Kernel::SharedStorageSize));
  cuda::check(cudaLaunchKernel(kernel, Kernel::get_grid_shape(params), Kernel::get_block_shape(),
                               addresses, Kernel::SharedStorageSize, cuda::current_stream()));
}

}  // namespace

void exp_product(const Batch<float>& batch, const Chunk& chunk, const Matrix& weight,
                 const TileSums& sums, const int* condition) {
  const EpilogueArgs epilogue{sums, batch.bias, batch.transform};
  constexpr decltype(&launch<false, false>) kLaunches[2][2] = {
      {launch<false, false>, launch<false, true>}, {launch<true, false>, launch<true, true>}};
  kLaunches[batch.transform.capped][sums.exp_gaps != nullptr](chunk, weight, epilogue, condition);
}

}  // namespace lossops::linear::hopper
