// From a row of products to its results and its row of G.
#pragma once

#include "ops/families/linear/cuda/logit_tile.cuh"
#include "ops/families/linear/row_scale.cuh"

namespace lossops::linear {

// A wide row gets a whole large block. Few rows are then in flight, so the second read finds much
// of its row in L2.
inline constexpr int kMaxRowThreads = 1024;

// A thread group's row. A group with no row, or an ignored one, has a label of -1.
template <class Real>
struct LogitRow {
  const Batch<Real>& batch;
  cuda::ThreadGroup group;
  const Real* products;
  int label;

  // Adds a tile's columns other than the label's to `own`, and leaves -inf in the label's.
  template <class Indexing>
  LOSSOPS_INLINE void add_tile(RowSums<Real>& own, LogitTile<Real, Indexing>& tile,
                               const Indexing& tile_index, Real anchor) const {
    RowSums<Real> part{own.offset};
    cuda::for_packs(tile_index, [&](int pack) {
      const int label_at = label - static_cast<int>(tile_index.column(pack));
      cuda::each_in_pack(tile_index, [&](int i) {
        Real& logit = tile.packs[pack][i];
        logit = i == label_at ? -infinity<Real>() : logit;
        part.offset = max(part.offset, logit);
      });
    });
    if (batch.objective.smooths()) {
      cuda::for_valid_packs(tile_index, [&](int pack) {
        const int column = tile_index.column(pack);
        const auto weights = load_or<Indexing::kWidth>(batch.class_weight, column, Real(1));
        cuda::each_in_pack(tile_index, [&](int i) {
          part.add_with_smoothing(tile.packs[pack][i], column + i == label ? 0 : weights[i],
                                  anchor);
        });
      });
    } else {
      cuda::for_valid_packs(tile_index, [&](int pack) {
        cuda::each_in_pack(tile_index, [&](int i) { part.add(tile.packs[pack][i]); });
      });
    }
    own.merge(part);
  }

  template <class Indexing>
  LOSSOPS_INLINE void store_exps(__nv_bfloat16* exps, const LogitTile<Real, Indexing>& tile,
                                 const Indexing& tile_index, Real offset) const {
    cuda::for_valid_packs(tile_index, [&](int pack) {
      const auto exp_at = [&](int i) -> float {
        const Real logit = tile.packs[pack][i];
        return exp(logit - offset) * batch.transform.damping(logit);
      };
      cuda::Pack<__nv_bfloat16, Indexing::kWidth>::of(exp_at).store(
          reinterpret_cast<char*>(exps + tile_index.column(pack)));
    });
  }

  // All groups of a warp call this together. If `exps` is given, it gets E for the label's offset.
  LOSSOPS_INLINE RowSummary<Real> summarize(__nv_bfloat16* exps) const {
    const Real label_logit =
        label < 0
            ? 0
            : batch.logit_transform()(products[label] + load_or<1>(batch.bias, label, Real(0))[0]);
    const Real anchor = anchor_of(label_logit);
    RowSums<Real> own{kLowestOffset<Real>};
    const int count = label < 0 ? 0 : static_cast<int>(batch.classes);
    group.for_each_tile<kRowWidth, kRowPacks<Real>>(
        {}, count, [&]<class Indexing>(Indexing tile_index) {
          LogitTile<Real, Indexing> tile(batch, products, label, tile_index);
          add_tile(own, tile, tile_index, anchor);
          if (sizeof(Real) == 4 && exps != nullptr) {
            store_exps(exps, tile, tile_index, anchor);
          }
        });
    own.rescale(group.largest(Array<Real, 1>{own.offset})[0]);
    own.sums = group.total(own.sums);
    return {own, largest_logit<Real>(own), label_logit};
  }

  // This goes backwards, to start with what `summarize` has just brought into the caches. It may
  // write over the products, as each thread reads a tile before it writes it.
  LOSSOPS_INLINE void write_gradient(const LogitGradCoefs<Real>& coefs, const Matrix& grads,
                                     char* row) const {
    group.for_each_tile<kRowWidth, kRowPacks<Real>, /*kBackwards=*/true>(
        {}, static_cast<int>(batch.classes), [&]<class Indexing>(Indexing tile_index) {
          const LogitTile<Real, Indexing> tile(batch, products, label, tile_index);
          cuda::for_valid_packs(tile_index, [&](int pack) {
            const int64_t column = tile_index.column(pack);
            const auto weights = load_or<Indexing::kWidth>(batch.class_weight, column, Real(1));
            Array<Real, Indexing::kWidth> values;
            cuda::each_in_pack(tile_index, [&](int i) {
              const Real logit = tile.packs[pack][i];
              const Real other = coefs.gradient(logit, weights[i]) * batch.transform.damping(logit);
              values[i] = label < 0 ? 0 : column + i == label ? coefs.label_gradient : other;
            });
            store_values<Indexing::kWidth, Real>(grads, row + column * grads.bytes,
                                                 [&](int i) { return values[i]; });
          });
        });
  }
};

template <class Real>
__global__ void __launch_bounds__(kMaxRowThreads * 4 / sizeof(Real), 1)
    logit_rows_kernel(const __grid_constant__ Batch<Real> batch,
                      const __grid_constant__ Chunk chunk, int group_size) {
  const cuda::ThreadGroup group(group_size);
  const int64_t row = int64_t{blockIdx.x} * group.per_block() + group.index();
  const bool exists = row < chunk.input.rows();
  const int label = exists ? batch.template checked_label<Memory>(chunk.first + row) : -1;
  const LogitRow<Real> logits{batch, group, reinterpret_cast<const Real*>(chunk.input.address(row)),
                              label};
  // Where E will do for G, the row is read only once.
  auto* exps =
      chunk.may_store_exps ? reinterpret_cast<__nv_bfloat16*>(chunk.grads.address(row)) : nullptr;
  const RowSummary<Real> summary = logits.summarize(exps);
  LogitGradCoefs<Real> coefs{};
  if (label >= 0) {
    coefs = finish_row(batch, chunk.first + row, label, summary, group.lane() == 0);
  } else if (exists && group.lane() == 0) {
    record_ignored(batch, chunk.first + row);
  }
  __syncwarp();  // Every lane is done with the label's column before one writes it.
  const Real offset_error = anchor_of(summary.label_logit) - summary.sums.offset;
  if (exps != nullptr && label >= 0 && abs(offset_error) <= kMaxOffsetError) {
    if (group.lane() == 0) {
      exps[label] =
          record_row_scale(batch, chunk.first + row, coefs, summary.sums, exp(offset_error));
    }
  } else if (exists && chunk.grads.data != nullptr) {
    logits.write_gradient(coefs, chunk.grads, chunk.grads.address(row));
  }
}

}  // namespace lossops::linear
