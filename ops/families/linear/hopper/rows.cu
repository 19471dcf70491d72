// The small kernels around exp_product. See Note [Exponentials from the accumulators].
#include "ops/cuda/launch.cuh"
#include "ops/families/linear/hopper/exp_product.h"
#include "ops/families/linear/row_scale.cuh"

namespace lossops::linear {
namespace hopper {
namespace {

constexpr int kThreads = 128;
constexpr int kWarps = kThreads / cuda::kWarp;

LOSSOPS_INLINE int row_of_warp() { return blockIdx.x * kWarps + threadIdx.x / cuda::kWarp; }

// A warp takes a row, and makes its label's logit the offset.
__global__ void __launch_bounds__(kThreads)
    guess_offsets_kernel(const __grid_constant__ Batch<float> batch,
                         const __grid_constant__ Chunk chunk, const __grid_constant__ Matrix weight,
                         RowState* states, int* must_repeat) {
  constexpr int kWidth = 8;
  using Pack = cuda::Pack<__nv_bfloat16, kWidth>;
  const auto warp = cuda::ThreadGroup::of_whole_warps(cuda::kWarp);
  const int row = row_of_warp();
  if (row >= chunk.input.rows()) {
    return;
  }
  const int label = batch.checked_label<cuda::Memory>(chunk.first + row);
  float offset = infinity<float>();
  if (label >= 0) {
    Array<float, 1> dot{};
#pragma unroll 4
    for (int column = warp.lane() * kWidth; column < weight.columns();
         column += cuda::kWarp * kWidth) {
      const Pack x = Pack::load<cuda::Reuse::later>(chunk.input.address(row, column));
      const Pack w = Pack::load<cuda::Reuse::later>(weight.address(label, column));
      LOSSOPS_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        dot[0] += x[i] * w[i];
      }
    }
    offset = anchor_of(
        batch.transform(warp.total(dot)[0] + (batch.bias == nullptr ? 0 : batch.bias[label])));
  }
  if (warp.lane() == 0) {
    states[row] = {offset, label, 0, RowState::ordered(-infinity<float>())};
    if (row == 0) {
      *must_repeat = 0;
    }
  }
}

// A thread takes a row.
__global__ void __launch_bounds__(kThreads)
    correct_offsets_kernel(RowState* states, int64_t rows, int* must_repeat) {
  const int row = blockIdx.x * kThreads + threadIdx.x;
  if (row < rows && states[row].label >= 0) {
    const float top = max(states[row].max(), states[row].label_logit);
    if (is_finite(top) && abs(top - states[row].offset) > kMaxOffsetError) {
      states[row].offset = top;
      *must_repeat = 1;
    }
  }
}

// Fills in the sums for smoothing, with no class weights and no soft cap.
LOSSOPS_INLINE void add_smoothing(RowSums<float>& row, float classes, float logit_sum,
                                  float label_logit) {
  using Sums = RowSums<float>;
  row.sums[Sums::kWeight] = classes - 1;
  row.sums[Sums::kWeightedExp] = row.sums[Sums::kExp];
  row.sums[Sums::kWeightedGap] = is_finite(label_logit) ? classes * label_logit - logit_sum : 0;
}

// A warp takes a row: it adds up the tiles, records the results, and fills the label's column.
__global__ void __launch_bounds__(kThreads)
    finish_rows_kernel(const __grid_constant__ Batch<float> batch,
                       const __grid_constant__ Chunk chunk,
                       const __grid_constant__ TileSums tiles) {
  using Sums = RowSums<float>;
  const auto warp = cuda::ThreadGroup::of_whole_warps(cuda::kWarp);
  const int row = row_of_warp();
  if (row >= chunk.input.rows()) {
    return;
  }
  const auto total = [&](const float* of_tile) {
    Array<float, 1> sum{};
#pragma unroll 8
    for (int tile = warp.lane(); tile < tiles.tiles; tile += cuda::kWarp) {
      sum[0] += of_tile[int64_t{row} * tiles.tiles + tile];
    }
    return warp.total(sum)[0];
  };
  const RowState state = tiles.states[row];
  Sums sums{state.offset};
  sums.sums[Sums::kExp] = total(tiles.exps);
  sums.sums[Sums::kExpGap] = tiles.exp_gaps == nullptr ? 0 : total(tiles.exp_gaps);
  auto* grads = reinterpret_cast<__nv_bfloat16*>(chunk.grads.address(row));
  const int64_t batch_row = chunk.first + row;

  if (state.label < 0) {
    // An ignored row that holds NaN must not reach the weight's gradient.
    if (sums.sums[Sums::kExp] != 0) {
      for (int column = warp.lane(); column < batch.classes; column += cuda::kWarp) {
        grads[column] = 0.0F;
      }
    }
    if (warp.lane() == 0) {
      record_ignored(batch, batch_row);
    }
  } else if (warp.lane() == 0) {
    if (batch.objective.smooths_apart) {
      add_smoothing(sums, batch.classes, batch.transform(batch.product_sums[batch_row]),
                    state.label_logit);
    }
    const RowSummary<float> summary{sums, state.max(), state.label_logit};
    const auto coefs = finish_row(batch, batch_row, state.label, summary, /*records=*/true);
    grads[state.label] = record_row_scale(batch, batch_row, coefs, sums, /*to_offset=*/1.0F);
  }
}

}  // namespace
}  // namespace hopper

// Code for sm_90a runs on compute capability 9.0 alone.
bool HopperKernels::available() { return cuda::compute_capability_major() == 9; }

void HopperKernels::run(const Batch<float>& batch, const Chunk& chunk, const Matrix& weight) {
  using namespace hopper;
  const int64_t rows = chunk.input.rows();
  const int tiles = ceil_div(static_cast<int>(batch.classes), kTileColumns);
  const cuda::Scratch states(rows * sizeof(RowState));
  const cuda::Scratch exps(rows * tiles * sizeof(float));
  const cuda::Scratch exp_gaps(batch.entropy == nullptr ? 0 : rows * tiles * sizeof(float));
  const cuda::Scratch flag(sizeof(int));
  const TileSums sums{states.as<RowState>(), tiles, exps.as<float>(), exp_gaps.as<float>()};
  int* must_repeat = flag.as<int>();

  const int64_t warp_blocks = ceil_div<int64_t>(rows, kWarps);
  cuda::launch(guess_offsets_kernel, warp_blocks, kThreads, batch, chunk, weight, sums.states,
               must_repeat);
  exp_product(batch, chunk, weight, sums, nullptr);
  cuda::launch(correct_offsets_kernel, ceil_div<int64_t>(rows, kThreads), kThreads, sums.states,
               rows, must_repeat);
  exp_product(batch, chunk, weight, sums, must_repeat);
  cuda::launch(finish_rows_kernel, warp_blocks, kThreads, batch, chunk, sums);
}

}  // namespace lossops::linear
