// A tile of the one-byte slopes that a formula with kUnitSlopes leaves for backward.
#pragma once

#include "ops/cuda/tile.cuh"
#include "ops/families/pointwise_formula.h"

namespace lossops::cuda {

template <class Where>
class SlopeNotes {
 public:
  LOSSOPS_INLINE int get(int pack, int i) const {
    return static_cast<int8_t>(words_[pack] >> (i * 8));
  }

  template <class Number>
  LOSSOPS_INLINE void set(int pack, int i, Number note) {
    words_[pack] |= static_cast<Word>(static_cast<int>(note) & 0xff) << (i * 8);
  }

  // False if a slope did not fit its byte.
  LOSSOPS_INLINE bool load(const Operand& operand, const char* row, const Where& spots) {
    every_pack(spots, [&](int pack) { words_[pack] = read<Word>(spots.at(operand, row, pack)); });
    bool known = true;
    every_element(spots, [&](int pack, int i) { known &= get(pack, i) != kOtherSlope; });
    return known;
  }

  LOSSOPS_INLINE void store(const Operand& operand, char* row, const Where& spots) const {
    each_pack(spots, [&](int pack) { write(spots.at(operand, row, pack), words_[pack]); });
  }

 private:
  using Word = std::conditional_t<Where::kWidth == 8, uint64_t,
                                  std::conditional_t<Where::kWidth == 4, uint32_t, uint8_t>>;

  Word words_[Where::kPacks] = {};
};

}  // namespace lossops::cuda
