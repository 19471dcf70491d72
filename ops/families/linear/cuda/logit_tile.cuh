// A thread's tile of logits, made from a row of products.
#pragma once

#include "ops/families/linear/cuda/values.cuh"

namespace lossops::linear {

inline constexpr int kRowWidth = 4;  // A pack of products has this many elements.

template <class Real>
inline constexpr int kRowPacks = sizeof(Real) == 4 ? 4 : 1;

template <class Real, class Indexing>
struct LogitTile {
  Values<Real, Indexing::kWidth> packs[Indexing::kPacks];

  // With ids, the classes that have the label's id get a logit of -inf, the label included.
  LOSSOPS_INLINE LogitTile(const Batch<Real>& batch, const Real* products, int label,
                           const Indexing& tile_index) {
    cuda::for_packs(tile_index, [&](int pack) {
      packs[pack] = cuda::read<Values<Real, Indexing::kWidth>>(
          reinterpret_cast<const char*>(products + tile_index.column(pack)));
    });
    const LogitTransform transform = batch.logit_transform();
    cuda::for_packs(tile_index, [&](int pack) {
      const auto bias = load_or<Indexing::kWidth>(batch.bias, tile_index.column(pack), Real(0));
      cuda::each_in_pack(tile_index,
                         [&](int i) { packs[pack][i] = transform(packs[pack][i] + bias[i]); });
    });
    if (batch.key_ids != nullptr) {
      const int64_t id = batch.key_ids[label];
      cuda::for_packs(tile_index, [&](int pack) {
        const int64_t* ids = batch.key_ids + tile_index.column(pack);
        cuda::each_in_pack(tile_index, [&](int i) {
          packs[pack][i] = ids[i] == id ? -infinity<Real>() : packs[pack][i];
        });
      });
    }
  }
};

}  // namespace lossops::linear
