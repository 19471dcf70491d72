// The small kernels around the products. See Note [Exponentials from the accumulators].
#include "ops/cuda/launch.cuh"
#include "ops/families/linear/hopper/products.h"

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
      const Pack x = Pack::load<cuda::Eviction::normal>(chunk.input.address(row, column));
      const Pack w = Pack::load<cuda::Eviction::normal>(weight.address(label, column));
      LOSSOPS_UNROLL
      for (int i = 0; i < kWidth; ++i) {
        dot[0] += x[i] * w[i];
      }
    }
    offset = anchor_of(in_base_two(batch.logit_transform())(
        warp.total(dot)[0] + (batch.bias == nullptr ? 0 : batch.bias[label])));
  }
  if (warp.lane() == 0) {
    states[row] = {offset, label, offset, RowState::ordered(-infinity<float>())};
    if (row == 0 && must_repeat != nullptr) {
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
    if (is_finite(top) && abs(top - states[row].offset) > kMaxGap) {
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

// All lanes of a warp call this together. Sums that are not needed give 0.
LOSSOPS_INLINE float total_of_row(const TileSums& of_tiles, int row) {
  const auto warp = cuda::ThreadGroup::of_whole_warps(cuda::kWarp);
  const int tiles = of_tiles.sums == nullptr ? 0 : of_tiles.tiles;
  Array<float, 1> sum{};
#pragma unroll 8
  for (int tile = warp.lane(); tile < tiles; tile += cuda::kWarp) {
    sum[0] += of_tiles.sums[int64_t{row} * tiles + tile];
  }
  return warp.total(sum)[0];
}

// A warp takes a row: it adds up the tiles, records the results, and fills the label's column.
__global__ void __launch_bounds__(kThreads)
    finish_rows_kernel(const __grid_constant__ Batch<float> batch,
                       const __grid_constant__ Chunk chunk, const __grid_constant__ ExpSums tiles) {
  using Sums = RowSums<float>;
  const auto warp = cuda::ThreadGroup::of_whole_warps(cuda::kWarp);
  const int row = row_of_warp();
  if (row >= chunk.input.rows()) {
    return;
  }
  const RowState state = tiles.states[row];
  const auto natural = [](float logit) {
    return rounded_product(logit, HopperKernels::kLogitUnit);
  };
  Sums sums{natural(state.offset)};
  sums.sums[Sums::kExp] = total_of_row(tiles.exps, row);
  sums.sums[Sums::kExpGap] = -natural(total_of_row(tiles.exp_gaps, row));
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
  } else if (warp.lane() == 0 && batch.pair_sums != nullptr) {
    batch.pair_sums[batch_row].record_row(state.label_logit, {state.offset, sums.sums[Sums::kExp]},
                                          HopperKernels::kLogitUnit);
  } else if (warp.lane() == 0) {
    RowSummary<float> summary{sums, natural(state.max()), natural(state.label_logit)};
    if (batch.objective.smooths_apart) {
      add_smoothing(summary.sums, batch.classes, batch.transform(batch.product_sums[batch_row]),
                    summary.label_logit);
    }
    const auto coefs = finish_row(batch, batch_row, state.label, summary, /*records=*/true);
    grads[state.label] = record_row_scale(batch, batch_row, coefs, sums, /*to_offset=*/1.0F);
  }
}

constexpr int kWarpColumns = 8;

// A warp takes neighbouring columns, and adds the chunk's parts to their keys' sums.
__global__ void __launch_bounds__(kThreads)
    finish_columns_kernel(const __grid_constant__ Batch<float> batch, int64_t first_row,
                          const __grid_constant__ ColumnSums columns) {
  const int lane = threadIdx.x % cuda::kWarp;
  const int key = row_of_warp() * kWarpColumns + lane % kWarpColumns;
  const int parts = key < batch.rows ? columns.parts : 0;
  float sum = 0;
#pragma unroll 16
  for (int part = lane / kWarpColumns; part < parts; part += cuda::kWarp / kWarpColumns) {
    sum += columns.sums[int64_t{part} * columns.pitch + key];
  }
  for (int distance = kWarpColumns; distance < cuda::kWarp; distance *= 2) {
    sum += __shfl_xor_sync(cuda::kEveryLane, sum, distance);
  }
  if (key < batch.rows && lane < kWarpColumns) {
    // An offset only ever rises.
    const float offset = columns.states[key].offset;
    ExpSum<float>& total = batch.pair_sums[key].of_key;
    total = {offset, first_row == 0 ? sum : sum + total.sum * exp2_approx(total.offset - offset)};
  }
}

// A warp takes a row of the symmetric loss's G, and fills in the diagonal.
__global__ void __launch_bounds__(kThreads)
    finish_pair_grads_kernel(const __grid_constant__ Batch<float> batch,
                             const __grid_constant__ Chunk chunk, const float* diagonal,
                             TileSums weighted_logits) {
  const int row = row_of_warp();
  if (row >= chunk.input.rows()) {
    return;
  }
  const int64_t own = chunk.first + row;
  const float sum = total_of_row(weighted_logits, row);
  if (threadIdx.x % cuda::kWarp == 0) {
    const PairSums<float>& pair = batch.pair_sums[own];
    const float logit = pair.logit * (pair.logit_unit / HopperKernels::kLogitUnit);
    cuda::write<__nv_bfloat16>(chunk.grads.address(row, own), diagonal[own]);
    write_if_wanted(batch.scale_grads, own,
                    (sum + diagonal[own] * logit) / in_base_two(batch.logit_transform()).scale.f32);
  }
}

// A TileSums with its memory.
class TileScratch {
 public:
  TileScratch(const Batch<float>& batch, const Chunk& chunk, bool needed)
      : tiles_(ceil_div(static_cast<int>(batch.classes), kTileColumns)),
        memory_(needed ? chunk.input.rows() * tiles_ * sizeof(float) : 0) {}

  [[nodiscard]] TileSums sums() const { return {memory_.as<float>(), tiles_}; }

 private:
  int tiles_;
  cuda::Scratch memory_;
};

void guess_offsets(const Batch<float>& batch, const Chunk& chunk, const Matrix& weight,
                   RowState* states, int* must_repeat) {
  cuda::launch(guess_offsets_kernel, ceil_div<int64_t>(chunk.input.rows(), kWarps), kThreads, batch,
               chunk, weight, states, must_repeat);
}

void correct_offsets(RowState* states, int64_t count, int* must_repeat) {
  cuda::launch(correct_offsets_kernel, ceil_div<int64_t>(count, kThreads), kThreads, states, count,
               must_repeat);
}

// Records the results of a chunk's rows. The columns are summed too if they have states.
void run_rows(const Batch<float>& batch, const Chunk& chunk, const Matrix& weight,
              const ColumnSums& columns) {
  const int64_t rows = chunk.input.rows();
  const bool sums_columns = columns.states != nullptr;
  const cuda::Scratch states(rows * sizeof(RowState));
  const TileScratch exps(batch, chunk, /*needed=*/true);
  const TileScratch exp_gaps(
      batch, chunk, !sums_columns && (batch.entropy != nullptr || batch.scale_grads != nullptr));
  const cuda::Scratch flag(sizeof(int));
  const ExpSums sums{states.as<RowState>(), exps.sums(), exp_gaps.sums(), columns};
  int* must_repeat = flag.as<int>();
  const auto product = sums_columns ? pair_sums_product : exp_product;

  guess_offsets(batch, chunk, weight, sums.states, must_repeat);
  product(batch, chunk, weight, sums, nullptr);
  correct_offsets(sums.states, rows, must_repeat);
  correct_offsets(columns.states, sums_columns ? batch.rows : 0, must_repeat);
  product(batch, chunk, weight, sums, must_repeat);
  cuda::launch(finish_rows_kernel, ceil_div<int64_t>(rows, kWarps), kThreads, batch, chunk, sums);
}

}  // namespace
}  // namespace hopper

// Code for sm_90a runs on compute capability 9.0 alone.
bool HopperKernels::available() { return cuda::compute_capability_major() == 9; }

void HopperKernels::run(const Batch<float>& batch, const Chunk& chunk, const Matrix& weight) {
  hopper::run_rows(batch, chunk, weight, {});
}

void HopperKernels::sum_pairs(const Batch<float>& batch, const Chunk& chunk, const Matrix& queries,
                              const Matrix& keys, void* key_states) {
  using namespace hopper;
  const int parts = ceil_div(static_cast<int>(chunk.input.rows()), kTileRows) * kPartsPerTile;
  const int pitch = round_up(static_cast<int>(batch.rows), kTileColumns);
  const cuda::Scratch sums(sizeof(float) * parts * pitch);
  const ColumnSums columns{static_cast<RowState*>(key_states), sums.as<float>(), parts, pitch};
  if (chunk.first == 0) {
    guess_offsets(batch, {0, queries, {}}, keys, columns.states, nullptr);
  }
  run_rows(batch, chunk, keys, columns);
  cuda::launch(finish_columns_kernel, ceil_div<int64_t>(batch.rows, kWarps * kWarpColumns),
               kThreads, batch, chunk.first, columns);
}

void HopperKernels::write_pair_grads(const Batch<float>& batch, const Chunk& chunk,
                                     const Matrix& keys, const PairGrads<float>& grads) {
  using namespace hopper;
  const TileScratch weighted_logits(batch, chunk, batch.scale_grads != nullptr);
  pair_grads_product(batch, chunk, keys, grads, weighted_logits.sums());
  cuda::launch(finish_pair_grads_kernel, ceil_div<int64_t>(chunk.input.rows(), kWarps), kThreads,
               batch, chunk, grads.diagonal, weighted_logits.sums());
}

}  // namespace lossops::linear
