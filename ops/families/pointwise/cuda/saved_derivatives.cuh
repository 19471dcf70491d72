// A tile of the one-byte derivatives that a formula with kUnitDerivatives leaves for backward.
#pragma once

#include "ops/cuda/tile.cuh"
#include "ops/families/pointwise/contract.h"

namespace lossops::cuda {

template <class LoadPolicy, class Indexing>
class SavedDerivatives {
 public:
  LOSSOPS_INLINE int get(int pack, int i) const {
    return static_cast<int8_t>(words_[pack] >> (i * 8));
  }

  // Returns false if a derivative did not fit its byte.
  LOSSOPS_INLINE bool load(const Operand& operand, const char* row, const Indexing& tile_index) {
    bool known = true;
    for_packs(tile_index, [&](int pack) {
      words_[pack] = read<Word>(row + offset(operand, tile_index, pack));
      each_in_pack(tile_index, [&](int i) { known &= get(pack, i) != kNotEncoded; });
    });
    return known;
  }

  template <class Encode>
  static LOSSOPS_INLINE void store(const Operand& operand, char* row, const Indexing& tile_index,
                                   int pack, Encode stat) {
    Word word = 0;
    each_in_pack(tile_index, [&](int i) {
      word |= static_cast<Word>(static_cast<int>(stat(i)) & 0xff) << (i * 8);
    });
    write(row + offset(operand, tile_index, pack), word);
  }

 private:
  using Word = std::conditional_t<Indexing::kWidth == 8, uint64_t,
                                  std::conditional_t<Indexing::kWidth == 4, uint32_t, uint8_t>>;

  static LOSSOPS_INLINE int64_t offset(const Operand& operand, const Indexing& tile_index,
                                       int pack) {
    return tile_index.column(pack) * (LoadPolicy::kVectorized ? 1 : operand.col_stride);
  }

  Word words_[Indexing::kPacks];
};

}  // namespace lossops::cuda
