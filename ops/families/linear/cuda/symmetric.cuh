// The symmetric loss's two passes over a chunk of products. See Note [The symmetric loss].
#pragma once

#include "ops/families/linear/cuda/logit_tile.cuh"
#include "ops/families/linear/pair.h"

namespace lossops::linear {

inline constexpr int kColumnWarps = 16;
inline constexpr int kPairThreads = 256;

// A block takes a column for each lane, and its warps take turns along the rows.
template <class Real>
__global__ void __launch_bounds__(kColumnWarps* cuda::kWarp)
    sum_columns_kernel(const __grid_constant__ Batch<Real> batch,
                       const __grid_constant__ Chunk chunk) {
  constexpr int kRowsAtOnce = 8;
  const int lane = threadIdx.x % cuda::kWarp;
  const int warp = threadIdx.x / cuda::kWarp;
  const int64_t key = int64_t{blockIdx.x} * cuda::kWarp + lane;
  const int64_t rows = key < batch.rows ? chunk.input.rows() : 0;
  const Real scale(batch.logit_transform().scale);
  const int64_t* ids = batch.key_ids;
  ExpSum<Real> own{kLowestOffset<Real>, 0};
  for (int64_t first = warp * kRowsAtOnce; first < rows; first += kColumnWarps * kRowsAtOnce) {
    Array<Real, kRowsAtOnce> logits;
    LOSSOPS_UNROLL
    for (int i = 0; i < kRowsAtOnce; ++i) {
      const int64_t row = min(first + i, rows - 1);
      const int64_t query = chunk.first + row;
      const Real product = cuda::read<Real>(chunk.input.address(row) + key * sizeof(Real));
      const bool is_left_out = ids == nullptr ? query == key : ids[query] == ids[key];
      logits[i] = is_left_out || first + i >= rows ? -infinity<Real>() : scale * product;
    }
    ExpSum<Real> part{own.offset, 0};
    LOSSOPS_UNROLL
    for (const Real logit : logits.items) {
      part.offset = max(part.offset, logit);
    }
    LOSSOPS_UNROLL
    for (const Real logit : logits.items) {
      part.sum += exp(logit - part.offset);
    }
    own.merge(part);
  }

  __shared__ ExpSum<Real> of_warp[kColumnWarps][cuda::kWarp];
  of_warp[warp][lane] = own;
  __syncthreads();
  if (warp == 0 && key < batch.rows) {
    for (int other = 1; other < kColumnWarps; ++other) {
      own.merge(of_warp[other][lane]);
    }
    add_to_key(batch, key, chunk.first, own);
  }
}

// A thread takes a key.
template <class Real>
__global__ void __launch_bounds__(kPairThreads)
    finish_pairs_kernel(const __grid_constant__ Batch<Real> batch,
                        const __grid_constant__ PairGrads<Real> grads) {
  const int64_t key = int64_t{blockIdx.x} * kPairThreads + threadIdx.x;
  if (key < batch.classes) {
    finish_pair<Real>(batch, grads, key);
  }
}

// A thread group takes a row. It may write over the products, as each thread reads a tile first.
template <class Real>
__global__ void __launch_bounds__(kPairThreads)
    pair_grads_kernel(const __grid_constant__ Batch<Real> batch,
                      const __grid_constant__ Chunk chunk,
                      const __grid_constant__ PairGrads<Real> grads, int group_size) {
  const cuda::ThreadGroup group(group_size);
  const int64_t row = int64_t{blockIdx.x} * group.per_block() + group.index();
  const bool exists = row < chunk.input.rows();
  const int own = static_cast<int>(chunk.first + (exists ? row : 0));
  const auto* products = reinterpret_cast<const Real*>(chunk.input.address(row));
  const ScaledExp<Real> of_query = grads.of_queries[own];
  const Real diagonal = grads.diagonal[own];
  Array<Real, 1> scale_grad{};
  group.for_each_tile<kRowWidth, kRowPacks<Real>>(
      {}, exists ? static_cast<int>(batch.classes) : 0, [&]<class Indexing>(Indexing tile_index) {
        constexpr int kWidth = Indexing::kWidth;
        const LogitTile<Real, Indexing> tile(batch, products, own, tile_index);
        cuda::for_valid_packs(tile_index, [&](int pack) {
          const int column = tile_index.column(pack);
          const auto unscaled = load_or<kWidth>(products, column, Real(0));
          const auto offsets = load_or<kWidth>(grads.of_keys.offsets, column, Real(0));
          const auto factors = load_or<kWidth>(grads.of_keys.factors, column, Real(0));
          Array<Real, kWidth> values;
          cuda::each_in_pack(tile_index, [&](int i) {
            const Real logit = tile.packs[pack][i];
            const ScaledExp<Real> of_key{offsets[i], factors[i]};
            values[i] = column + i == own ? diagonal : of_query(logit) + of_key(logit);
            scale_grad[0] += values[i] * unscaled[i];
          });
          store_values<kWidth, Real>(chunk.grads, chunk.grads.address(row, column),
                                     [&](int i) { return values[i]; });
        });
      });
  scale_grad = group.total(scale_grad);
  if (exists && group.lane() == 0) {
    write_if_wanted(batch.scale_grads, own, scale_grad[0]);
  }
}

}  // namespace lossops::linear
