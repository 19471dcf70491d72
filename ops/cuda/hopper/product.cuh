// CUTLASS's product with an epilogue of ours. Each instance takes seconds to compile.
//
// An epilogue has the types `Args` and `Shared`, and `begin`, `visit` and `end`, which are given a
// ThreadTile and the `Args`. If it `kStores`, what `visit` returns is the result.
#pragma once

#include <cute/tensor.hpp>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

#include "ops/cuda/hopper/thread_tile.cuh"
#include "ops/cuda/runtime.h"
#include "ops/kernel/view.h"

namespace lossops::cuda::hopper {

namespace fusion = cutlass::epilogue::fusion;
using cute::Int;
using cutlass::bfloat16_t;
using cutlass::arch::OpClassTensorOp;
using cutlass::arch::Sm90;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

// CUTLASS calls these for one tile.
template <class Epilogue, class Tile>
struct Callbacks : fusion::EmptyConsumerStoreCallbacks {
  Tile tile;
  const typename Epilogue::Args& args;
  Epilogue epilogue;

  LOSSOPS_INLINE void begin() { epilogue.begin(tile, args); }
  static LOSSOPS_INLINE bool begin_sync_needed() { return true; }

  LOSSOPS_INLINE Fragment visit(const Fragment& products, int /*fragment*/, int subtile_row,
                                int subtile_column) {
    return epilogue.visit(tile, args, subtile_row, subtile_column, products);
  }

  LOSSOPS_INLINE void end() { epilogue.end(tile, args); }
};

// A leaf of CUTLASS's epilogue visitor tree, whose members CUTLASS dictates. The base supplies
// those that say that no operand is loaded.
template <class Epilogue>
struct Visitor : fusion::Sm90VisitorImpl<> {
  using Arguments = typename Epilogue::Args;
  using Params = Arguments;
  using SharedStorage = EpilogueStorage<typename Epilogue::Shared>;
  using ElementAux = bfloat16_t;  // This stands in for the result's type if nothing is stored.

  static Params to_underlying_arguments(const auto& /*shape*/, const Arguments& args,
                                        void* /*workspace*/) {
    return args;
  }

  static size_t get_workspace_size(const auto& /*shape*/, const Arguments& /*args*/) { return 0; }

  LOSSOPS_INLINE Visitor(const Params& params, const SharedStorage& storage)
      : args(params), shared(const_cast<SharedStorage&>(storage)) {}

  template <bool kReferenceSource, class... Types>
  LOSSOPS_INLINE auto get_consumer_store_callbacks(
      const fusion::ConsumerStoreArgs<Types...>& store) {
    const int rows = cute::get<0>(store.problem_shape_mnkl);
    const int columns = cute::get<1>(store.problem_shape_mnkl);
    // The residue is what remains of the product from the thread's first accumulator on.
    const int rows_left = cute::get<0>(store.residue_tCcD);
    const int columns_left = cute::get<1>(store.residue_tCcD);
    using Tile = ThreadTile<decltype(store.tCcD), typename Epilogue::Shared>;
    return Callbacks<Epilogue, Tile>{
        {},
        {store.tCcD, shared, rows - rows_left, columns - columns_left, rows, columns_left},
        args};
  }

  const Params& args;
  SharedStorage& shared;
};

// Two blocks with neighbouring rows share each load of the right operand.
inline constexpr int kClusterBlocks = 2;
inline constexpr int kAlignment = 8;  // TMA needs rows of whole 16-byte packs.

// In the ping-pong schedule one warp group runs its epilogue while the other has the tensor cores.
template <class Epilogue>
struct ProductWith {
  using Tile = cute::Shape<Int<kTileRows>, Int<kTileColumns>, Int<64>>;
  using Subtile = cute::Shape<Int<kSubtileRows>, Int<kSubtileColumns>>;
  using Cluster = cute::Shape<Int<kClusterBlocks>, Int<1>, Int<1>>;
  using Result = std::conditional_t<Epilogue::kStores, bfloat16_t, void>;
  using Collective = typename cutlass::epilogue::collective::CollectiveBuilder<
      Sm90, OpClassTensorOp, Tile, Cluster, Subtile, float, float, void, RowMajor, kAlignment,
      Result, RowMajor, kAlignment, cutlass::epilogue::TmaWarpSpecialized,
      Visitor<Epilogue>>::CollectiveOp;
  using Stages = cutlass::gemm::collective::StageCountAutoCarveout<int{
      sizeof(typename Collective::SharedStorage)}>;
  using Mainloop = typename cutlass::gemm::collective::CollectiveBuilder<
      Sm90, OpClassTensorOp, bfloat16_t, RowMajor, kAlignment, bfloat16_t, ColumnMajor, kAlignment,
      float, Tile, Cluster, Stages, cutlass::gemm::KernelTmaWarpSpecializedPingpong>::CollectiveOp;
  struct Kernel : cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int, int>, Mainloop,
                                                       Collective> {};
};

template <class Epilogue>
using Product = typename ProductWith<Epilogue>::Kernel;

template <class Epilogue>
__global__ void __cluster_dims__(kClusterBlocks, 1, 1)
    __launch_bounds__(Product<Epilogue>::MaxThreadsPerBlock, 1)
        product_kernel(const __grid_constant__ typename Product<Epilogue>::Params params,
                       const int* condition) {
  extern __shared__ char shared[];
  if (condition == nullptr || *condition != 0) {
    Product<Epilogue>()(params, shared);
  }
}

inline bfloat16_t* data_of(const Matrix& matrix) {
  return reinterpret_cast<bfloat16_t*>(matrix.data);
}

// A Matrix of one row has no row stride, and TMA needs one.
inline auto strides_of(const Matrix& matrix) {
  const int64_t pitch =
      std::max(matrix.strides[0] / matrix.bytes, round_up<int64_t>(matrix.columns(), kAlignment));
  return cute::make_stride(pitch, Int<1>(), int64_t{0});
}

// The product is left right^T. All three are bfloat16.
struct Operands {
  Matrix left;
  Matrix right;
  Matrix result{};
};

// The kernel does nothing if `condition` is given and points to 0.
template <class Epilogue>
void launch_product(const Operands& operands, const typename Epilogue::Args& epilogue,
                    const int* condition) {
  using Kernel = Product<Epilogue>;
  const auto& [left, right, result] = operands;
  typename Kernel::Arguments args{
      cutlass::gemm::GemmUniversalMode::kGemm,
      {static_cast<int>(left.rows()), static_cast<int>(right.rows()),
       static_cast<int>(right.columns()), 1},
      {data_of(left), strides_of(left), data_of(right), strides_of(right)},
      {epilogue, nullptr, {}, data_of(result), strides_of(result)}};
  args.hw_info.sm_count = std::max(multiprocessors() / kClusterBlocks, 1) * kClusterBlocks;
  // The left operand stays in L2, and the right one passes through once.
  args.scheduler.raster_order = decltype(args.scheduler.raster_order)::AlongM;
  auto params = Kernel::to_underlying_arguments(args, nullptr);

  const void* kernel = reinterpret_cast<const void*>(product_kernel<Epilogue>);
  void* addresses[] = {&params, &condition};
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             Kernel::SharedStorageSize));
  check(cudaLaunchKernel(kernel, Kernel::get_grid_shape(params), Kernel::get_block_shape(),
                         addresses, Kernel::SharedStorageSize, current_stream()));
}

}  // namespace lossops::cuda::hopper
